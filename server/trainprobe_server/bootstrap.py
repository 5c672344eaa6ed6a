"""The first users and tokens of a database."""

import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_server.errors import StartupError
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Token, User

_SHORTEST_TOKEN = 8


def ensure_admin(
    session: Session, secret: str | None, worker_secret: str | None = None
) -> str | None:
    """On a new database, make the first admin, and give their token."""
    if accounts.first_with_role(session, "admin"):
        return None
    for name, given in (("TOKEN", secret), ("WORKER_TOKEN", worker_secret)):
        if given is not None and (len(given) < _SHORTEST_TOKEN or not given.isascii()):
            raise StartupError(
                f"TRAINPROBE_{name} guards the running of code, so it needs {_SHORTEST_TOKEN} "
                "ASCII characters or more."
            )
    if worker_secret:
        if worker_secret == secret:
            raise StartupError("TRAINPROBE_WORKER_TOKEN must differ from TRAINPROBE_TOKEN.")
        accounts.issue(session, _worker(session), "first token", secret=worker_secret)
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
    token = session.scalar(select(Token).where(Token.label == label, Token.kind == "api"))
    if token is None or token.user.role != "worker" or token.user.disabled:
        return accounts.issue(session, _worker(session), label)
    # Only its secret changes, so that the last worker's attempts can still be sent.
    secret = accounts.new_secret()
    token.hash = accounts.hash_of(secret)
    return secret


def _worker(session: Session) -> User:
    if worker := accounts.first_with_role(session, "worker"):
        return worker
    taken = session.scalar(select(User.id).where(User.name == "worker"))
    return accounts.add_user(
        session, f"worker-{secrets.token_hex(2)}" if taken else "worker", "worker"
    )
