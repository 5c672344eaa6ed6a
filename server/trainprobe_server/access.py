"""Authentication and roles. Each route declares who may call it as a dependency."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session

from trainprobe_server.errors import Forbidden, Unauthenticated
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Token

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def cookie_name(request: Request) -> str:
    """Name the cookie after the port, since browsers share cookies between a host's ports."""
    return f"trainprobe_{request.url.port or 'session'}"


def authenticate(request: Request, bearer: Bearer, services: ServicesDep) -> Token:
    with services.database.read() as session:
        return identify(session, request, bearer)


def identify(session: Session, request: Request, bearer: Bearer) -> Token:
    """Return the caller's token, from the Authorization header or else the cookie."""
    secret = bearer.credentials if bearer else request.cookies.get(cookie_name(request))
    if not secret:
        raise Unauthenticated(
            "A token is needed: send `Authorization: Bearer TOKEN`. "
            "On the server's machine, `trainprobe token show` prints one."
        )
    token = accounts.find_token(session, secret)
    if token is None or token.kind != ("api" if bearer else "session"):
        raise Unauthenticated("This token is unknown, revoked or expired. Get a new one.")
    if not bearer and request.method not in SAFE_METHODS and "origin" not in request.headers:
        raise Forbidden("A request that is authenticated by a cookie needs an Origin header.")
    return token


class Roles:
    """A dependency that admits only users with one of these roles."""

    def __init__(self, *roles: str) -> None:
        self.roles = roles

    async def __call__(self, token: Annotated[Token, Depends(authenticate)]) -> Token:
        return self.admit(token)

    def admit(self, token: Token) -> Token:
        if token.user.role not in self.roles:
            raise Forbidden(
                f"This needs the role {' or '.join(self.roles)}, and {token.user.name} has the "
                f"role {token.user.role}. Use another token, or ask an admin."
            )
        return token


async def attempt_secret(bearer: Bearer) -> str:
    """Return an attempt's token unchecked. The store checks it in the transaction that writes."""
    if bearer is None:
        raise Unauthenticated("This route takes only the token that came with this attempt.")
    return bearer.credentials


Viewer = Annotated[Token, Depends(Roles("admin", "member", "viewer"))]
Member = Annotated[Token, Depends(Roles("admin", "member"))]
Admin = Annotated[Token, Depends(Roles("admin"))]
Worker = Annotated[Token, Depends(Roles("worker", "admin"))]
ViewerOrWorker = Annotated[Token, Depends(Roles("admin", "member", "viewer", "worker"))]
AttemptSecret = Annotated[str, Depends(attempt_secret)]
