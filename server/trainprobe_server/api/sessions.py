"""Signing a browser in and out."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import delete

from trainprobe_server.access import Viewer, cookie_name
from trainprobe_server.errors import Unauthenticated
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Token

router = APIRouter(tags=["access"])


class SignIn(BaseModel):
    token: str = Field(
        max_length=1000, description="A personal token, or the token of a sign-in link."
    )


class SignInLink(BaseModel):
    path: str = Field(description="Its secret is in the fragment, which no server or log sees.")


def link_path(secret: str) -> str:
    return f"/login#token={secret}"


@router.post("/session", status_code=204)
def sign_in(body: SignIn, request: Request, response: Response, services: ServicesDep) -> None:
    """Exchange a token for a session cookie."""
    address = request.client.host if request.client else ""
    services.sign_ins.check(address)
    with services.database.write() as session:
        token = accounts.find_token(session, body.token.strip())
        if token is None or token.kind == "session" or token.user.role == "worker":
            services.sign_ins.note_failure(address)
            raise Unauthenticated(
                "This token or link is unknown, revoked or expired. `trainprobe open` makes a link."
            )
        secret = accounts.issue(session, token.user, "browser", kind="session", parent=token)
    response.set_cookie(
        cookie_name(request),
        secret,
        max_age=accounts.SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.headers.get("origin", str(request.url)).startswith("https:"),
    )


@router.delete("/session", status_code=204)
def sign_out(caller: Viewer, request: Request, response: Response, services: ServicesDep) -> None:
    """End the browser's session."""
    with services.database.write() as session:
        session.execute(delete(Token).where(Token.id == caller.id, Token.kind == "session"))
    response.delete_cookie(cookie_name(request))


@router.post("/links", status_code=201)
def make_link(caller: Viewer, services: ServicesDep) -> SignInLink:
    """Create a link that signs a browser in as you. It works for a day."""
    with services.database.write() as session:
        secret = accounts.issue(session, caller.user, "link", kind="link", parent=caller)
    return SignInLink(path=link_path(secret))
