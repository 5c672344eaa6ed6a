"""The first users and tokens of a database."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from trainprobe_server.errors import StartupError
from trainprobe_server.store import accounts
from trainprobe_server.store.models import Token

_SHORTEST_TOKEN = 8


def ensure_admin(session: Session, secret: str | None) -> str | None:
    """On a new database, make the first admin, and give their token."""
    if accounts.first_with_role(session, "admin"):
        return None
    if secret is not None and (len(secret) < _SHORTEST_TOKEN or not secret.isascii()):
        raise StartupError(
            f"TRAINPROBE_TOKEN lets its holder run code, so it needs {_SHORTEST_TOKEN} ASCII "
            "characters or more. Leave it unset to have one made."
        )
    admin = accounts.add_user(session, "admin", "admin")
    return accounts.issue(session, admin, "first token", secret=secret)


def local_token(session: Session, candidates: list[str]) -> str:
    """An admin's token for whoever holds the data folder: a known one if it still works."""
    for secret in candidates:
        token = accounts.find_token(session, secret)
        if token and token.kind == "api" and token.user.role == "admin":
            return secret
    admin = accounts.first_with_role(session, "admin")
    assert admin
    return accounts.issue(session, admin, "this machine")


def local_worker_token(session: Session) -> str:
    """A new token for the worker that `up` starts. The last one stops working."""
    label = "trainprobe up"
    session.execute(delete(Token).where(Token.label == label, Token.kind == "api"))
    worker = accounts.first_with_role(session, "worker") or accounts.add_user(
        session, "worker", "worker"
    )
    return accounts.issue(session, worker, label)
