"""Users and their tokens."""

from typing import Annotated

from fastapi import APIRouter, Path
from sqlalchemy import select

from trainprobe_common import team
from trainprobe_common.schemas import ENDED
from trainprobe_server.access import Admin, Viewer, ViewerOrWorker
from trainprobe_server.errors import Forbidden, NotFound
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Run, Token, User
from trainprobe_server.store.runs import lifecycle

router = APIRouter(tags=["access"])


def _describe(user: User) -> team.User:
    return team.User.model_validate(user, from_attributes=True)


@router.get("/me")
def who_am_i(caller: ViewerOrWorker) -> team.User:
    """Get the user that the token belongs to."""
    return _describe(caller.user)


@router.get("/users")
def list_users(_: Admin, services: ServicesDep) -> list[team.User]:
    """List all users. Admins only."""
    with services.database.read() as session:
        return [_describe(user) for user in session.scalars(select(User).order_by(User.name))]


@router.post("/users", status_code=201)
def add_user(new: team.NewUser, _: Admin, services: ServicesDep) -> team.Secret:
    """Add a user or a worker's account, and return its first token. Admins only."""
    with services.database.write() as session:
        user = accounts.add_user(session, new.name, new.role)
        return team.Secret(token=accounts.issue(session, user, "first token"))


@router.patch("/users/{user_id}")
def change_user(
    user_id: Annotated[int, Path(ge=1, lt=2**31)],
    changes: team.UserChanges,
    _: Admin,
    services: ServicesDep,
) -> team.User:
    """Change a user's role, or disable or enable them. Admins only."""
    with services.database.write() as session:
        user = accounts.change_user(session, user_id, changes)
        jobs = select(Run).where(Run.owner_id == user.id, ~Run.external, Run.state.not_in(ENDED))
        stopped = session.scalars(jobs.with_for_update(of=Run)).all() if user.disabled else []
        for run in stopped:
            lifecycle.cancel(session, run)
    for run in stopped:
        services.changed(run.id)
    return _describe(user)


@router.get("/tokens")
def list_tokens(caller: Viewer, services: ServicesDep) -> list[team.Token]:
    """List your tokens. An admin sees everyone's."""
    query = select(Token).where(Token.kind == "api").order_by(Token.created_at)
    if caller.user.role != "admin":
        query = query.where(Token.user_id == caller.user_id)
    with services.database.read() as session:
        return [
            team.Token.model_validate(
                {
                    "id": t.id,
                    "label": t.label,
                    "user": t.user.name,
                    "created_at": t.created_at,
                }
            )
            for t in session.scalars(query)
        ]


@router.post("/tokens", status_code=201)
def make_token(new: team.NewToken, caller: Viewer, services: ServicesDep) -> team.Secret:
    """Create a token."""
    name = new.user or caller.user.name
    if name != caller.user.name and caller.user.role != "admin":
        raise Forbidden("Only an admin can make a token for someone else.")
    with services.database.write() as session:
        user = accounts.get_user(session, name)
        return team.Secret(token=accounts.issue(session, user, new.label))


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: str, caller: Viewer, services: ServicesDep) -> None:
    """Revoke a token. Its browsers are signed out, and its streams and tracked runs are cut off."""
    with services.database.write() as session:
        token = session.get(Token, token_id) if token_id.isalnum() else None
        if token is None or (token.user_id != caller.user_id and caller.user.role != "admin"):
            raise NotFound("You have no token of that id. `trainprobe token list` shows them.")
        session.delete(token)
