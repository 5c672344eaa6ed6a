"""An attempt's token and lease, which together allow it to write."""

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, lazyload

from trainprobe_server.errors import Unauthenticated
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Attempt, Run, Token, User
from trainprobe_server.store.runs import lifecycle

#: The length of the lease of a segment that sends no heartbeat.
SILENT_SECONDS = 24 * 3600

# Built once, since every write runs them.
_RUN = select(Run).options(lazyload(Run.owner)).filter_by(id=bindparam("run")).with_for_update()
_ATTEMPT = (
    select(Attempt, User.role)
    .outerjoin(Token, Token.id == Attempt.granted_to)
    .outerjoin(User, (User.id == Token.user_id) & ~User.disabled)
    .where(Attempt.run_id == bindparam("run"), Attempt.number == bindparam("number"))
)


def grant(attempt: Attempt, caller: Token, settings: ServerSettings) -> str:
    """Give the attempt a lease and return a new token. Only the hash of an earlier one is known."""
    secret = accounts.new_secret()
    attempt.token_hash, attempt.granted_to = accounts.hash_of(secret), caller.id
    renew(attempt, settings)
    return secret


def renew(attempt: Attempt, settings: ServerSettings) -> None:
    attempt.lease_expires_at = Now() + settings.lease_seconds


def note_activity(run: Run, segment: Attempt, at: float) -> None:
    """Record activity from a segment that sends no heartbeat, and extend its lease."""
    run.heard_at = segment.active_at = at
    segment.lease_expires_at = at + SILENT_SECONDS


def authenticate(session: Session, secret: str, run_id: str, number: int) -> tuple[Run, Attempt]:
    """Check an attempt's token, and return the locked run and the attempt."""
    key = {"run": run_id, "number": number}
    run = session.scalar(_RUN, key) if run_id.isalnum() else None
    found = session.execute(_ATTEMPT, key).first() if run else None
    if run is None or found is None or found[0].token_hash != accounts.hash_of(secret):
        raise Unauthenticated("This route takes only the token that came with this attempt.")
    attempt, role = found
    if role not in ("admin", "member" if run.external else "worker"):
        raise Unauthenticated("The token that began this attempt may no longer write.")
    return run, attempt


def run_of_attempt_token(
    session: Session, secret: str, run_id: str, settings: ServerSettings
) -> Run | None:
    """Lock and return the launched run, if `secret` is the token of its latest attempt.

    That attempt may have ended: its worker can keep uploading files until another one starts.
    """
    latest = (
        select(Attempt.number).join(Run).where(Run.kind == "command", Attempt.number == Run.attempt)
    )
    mine = latest.where(Run.id == run_id, Attempt.token_hash == accounts.hash_of(secret))
    if not run_id.isalnum() or (number := session.scalar(mine)) is None:
        return None
    run, attempt = authenticate(session, secret, run_id, number)
    if attempt.outcome is None:
        renew(attempt, settings)
    return run if attempt.number == run.attempt else None


def extend_all(session: Session, settings: ServerSettings) -> None:
    """Renew every lease, after a gap in which the server could not receive heartbeats."""
    until = Now() + settings.lease_seconds
    running = update(Attempt).where(Attempt.outcome.is_(None), Attempt.lease_expires_at < until)
    session.connection().execute(running.values(lease_expires_at=until))


def expire_overdue(
    session: Session, settings: ServerSettings, run_id: str | None = None
) -> list[str]:
    """Expire the overdue attempts of one run or of all, and return the ids of their runs."""
    overdue = select(Attempt).where(Attempt.outcome.is_(None), Attempt.lease_expires_at < Now())
    if run_id:
        overdue = overdue.where(Attempt.run_id == run_id)
    candidates = select(Run).where(Run.id.in_(overdue.with_only_columns(Attempt.run_id)))
    expired = []
    for run in session.scalars(candidates.with_for_update(skip_locked=True, of=Run)).all():
        # Query again, since a heartbeat may have arrived before the lock was taken.
        for attempt in session.scalars(overdue.where(Attempt.run_id == run.id)).all():
            lifecycle.expire(session, run, attempt, settings.max_attempts)
            expired.append(run.id)
    return expired
