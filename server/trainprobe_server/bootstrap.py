"""Creating the first users and tokens of a database."""

import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_server.errors import StartupError
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Token, User

_MIN_TOKEN_LENGTH = 8


def ensure_admin(
    session: Session, secret: str | None, worker_secret: str | None = None
) -> str | None:
    """Create the first admin and return their token, or return `None` if there is one already."""
    if accounts.first_with_role(session, "admin"):
        return None
    for name, given in (("TOKEN", secret), ("WORKER_TOKEN", worker_secret)):
        if given is not None and (len(given) < _MIN_TOKEN_LENGTH or not given.isascii()):
            raise StartupError(
                f"TRAINPROBE_{name} guards the running of code, so it needs {_MIN_TOKEN_LENGTH} "
                "ASCII characters or more."
            )
    if worker_secret:
        if worker_secret == secret:
            raise StartupError("TRAINPROBE_WORKER_TOKEN must differ from TRAINPROBE_TOKEN.")
        accounts.issue(session, _worker_user(session), "first token", secret=worker_secret)
    admin = accounts.add_user(session, "admin", "admin")
    return accounts.issue(session, admin, "first token", secret=secret)


def local_token(session: Session, candidates: list[str]) -> str:
    """Return the first of `candidates` that is a valid admin's token, or else a new one."""
    for secret in candidates:
        token = accounts.find_token(session, secret)
        if token and token.kind == "api" and token.user.role == "admin":
            return secret
    admin = accounts.first_with_role(session, "admin")
    assert admin
    return accounts.issue(session, admin, "this machine")


def local_worker_token(session: Session) -> str:
    """Return a new token for the worker that `up` starts. The previous one stops working."""
    label = "trainprobe up"
    token = session.scalar(select(Token).where(Token.label == label, Token.kind == "api"))
    if token is None or token.user.role != "worker" or token.user.disabled:
        return accounts.issue(session, _worker_user(session), label)
    # Keep the token's id, so that the previous worker's attempts can still send their data.
    secret = accounts.new_secret()
    token.hash = accounts.hash_of(secret)
    return secret


def _worker_user(session: Session) -> User:
    if worker := accounts.first_with_role(session, "worker"):
        return worker
    taken = session.scalar(select(User.id).where(User.name == "worker"))
    return accounts.add_user(
        session, f"worker-{secrets.token_hex(2)}" if taken else "worker", "worker"
    )
