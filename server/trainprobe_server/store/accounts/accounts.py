"""Users and their tokens. Only a token's hash is stored."""

import hashlib
import secrets
from collections.abc import Iterable

from sqlalchemy import bindparam, delete, or_, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from trainprobe_common.team import UserChanges
from trainprobe_server.errors import Conflict, NotFound
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Token, User

LINK_SECONDS = 24 * 3600
SESSION_SECONDS = 30 * 24 * 3600
_LIFETIMES = {"link": LINK_SECONDS, "session": SESSION_SECONDS}
_UNEXPIRED = or_(Token.expires_at.is_(None), Token.expires_at > Now())
# Built once, since every request runs it.
_TOKEN = select(Token).where(Token.hash == bindparam("hash"), _UNEXPIRED)


def new_secret() -> str:
    return f"tp_{secrets.token_urlsafe(32)}"


def hash_of(secret: str) -> str:
    """Hash a token. Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def find_token(session: Session, secret: str) -> Token | None:
    token = session.scalar(_TOKEN, {"hash": hash_of(secret)})
    return None if token is None or token.user.disabled else token


def readers_among(session: Session, token_ids: Iterable[str]) -> set[str]:
    """Return the ids of those tokens that are still allowed to read."""
    query = select(Token.id).join(User).where(Token.id.in_(token_ids), _UNEXPIRED)
    return set(session.scalars(query.where(~User.disabled, User.role != "worker")))


def issue(
    session: Session,
    user: User,
    label: str,
    *,
    kind: str = "api",
    parent: Token | None = None,
    secret: str | None = None,
) -> str:
    """Create a token and return its secret, which cannot be recovered later."""
    secret = secret or new_secret()
    session.execute(delete(Token).where(Token.expires_at < Now()))
    session.add(
        Token(
            id=secrets.token_hex(6),
            hash=hash_of(secret),
            kind=kind,
            label=label,
            user_id=user.id,
            parent_id=parent and (parent.parent_id or parent.id),
            expires_at=Now() + _LIFETIMES[kind] if kind in _LIFETIMES else None,
        )
    )
    session.flush()
    return secret


def first_with_role(session: Session, role: str) -> User | None:
    return session.scalar(
        select(User).where(User.role == role, ~User.disabled).order_by(User.id).limit(1)
    )


def get_user(session: Session, name: str) -> User:
    if user := session.scalar(select(User).where(User.name == name)):
        return user
    raise NotFound(f"There is no user {name!r}. `trainprobe user list` shows them.")


def lock_user(session: Session, user: User) -> None:
    """Lock the user's row, so that a retried request waits until the original has committed."""
    session.get(User, user.id, with_for_update={"key_share": True})


def add_user(session: Session, name: str, role: str) -> User:
    user = User(name=name, role=role)
    session.add(user)
    try:
        session.flush()
    except IntegrityError:
        raise Conflict(f"There is a user {name!r} already. Choose another name.") from None
    return user


def change_user(session: Session, user_id: int, changes: UserChanges) -> User:
    # Lock every admin's row, so that two admins cannot demote each other at once.
    session.scalars(
        select(User).where(User.role == "admin").order_by(User.id).with_for_update()
    ).all()
    user = session.get(User, user_id)
    if user is None:
        raise NotFound("There is no such user. `trainprobe user list` shows them.")
    for name, value in changes.model_dump(exclude_none=True).items():
        setattr(user, name, value)
    if first_with_role(session, "admin") is None:
        raise Conflict("That would leave no admin. Make someone else an admin first.")
    return user
