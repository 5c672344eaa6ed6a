"""Recognizing retries by a digest of their points, since MLflow's client numbers no requests."""

from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.orm import Session

from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import RecentWrite

# The client's seven retries, each with a time-out of two minutes, are over well before this.
_RETRY_SECONDS = 3600
# Built once, since every write runs them.
_SEEN = select(RecentWrite.digest).filter_by(digest=bindparam("digest"))
_REMEMBER = insert(RecentWrite)


def is_retry(session: Session, digest: str) -> bool:
    """Return whether this digest was seen before, and remember it if not."""
    if not (seen := session.connection().scalar(_SEEN, {"digest": digest})):
        session.connection().execute(_REMEMBER, {"digest": digest})
    return bool(seen)


def forget_old_writes(session: Session) -> None:
    session.execute(delete(RecentWrite).where(RecentWrite.received_at < Now() - _RETRY_SECONDS))
