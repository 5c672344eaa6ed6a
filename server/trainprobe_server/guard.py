"""Middleware that checks each request's Host, Origin and size, and adds security headers."""

import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trainprobe.words import size
from trainprobe_common import limits
from trainprobe_server.errors import Forbidden, Refusal, TooLarge

_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]
MLFLOW_FILES = "/api/2.0/mlflow-artifacts/artifacts"
_UPLOAD_LIMITS = {
    # Allow for the zip format's overhead.
    "/api/v1/bundles/": limits.BUNDLE_BYTES + 10_000_000,
    # MLflow's files are stored as they arrive, and are never all in memory.
    f"{MLFLOW_FILES}/": limits.PIECES_AT_ONCE * limits.PIECE_BYTES,
}


class RequestGuard:
    def __init__(self, app: ASGIApp, allowed_hosts: str) -> None:
        self._app = app
        listed = (_hostname(name.strip()) for name in allowed_hosts.split(","))
        self._hosts = {"localhost", socket.gethostname().lower(), *filter(None, listed)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        larger = (
            max_bytes
            for path, max_bytes in _UPLOAD_LIMITS.items()
            if scope["path"].startswith(path)
        )
        limit = next(larger, limits.BODY_BYTES) if scope["method"] == "PUT" else limits.BODY_BYTES
        too_large = f"The request's body is over the limit of {size(limit)}. Send less at a time."
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        try:
            self._check_host_and_origin(headers)
            if int(headers.get("content-length", 0)) > limit:
                raise TooLarge(too_large)
        except Refusal as refusal:
            response = JSONResponse({"detail": str(refusal)}, refusal.status)
            return await response(scope, receive, send_with_headers)
        return await self._app(scope, receive_within_limit, send_with_headers)

    def _check_host_and_origin(self, headers: Headers) -> None:
        """Refuse DNS rebinding and cross-origin requests. A bare IP address cannot be rebound."""
        host = headers.get("host", "")
        name = _hostname(host)
        if name not in self._hosts and not _is_ip_address(name):
            raise Refusal(
                f"This server is not known as {name!r}. Add it to TRAINPROBE_ALLOWED_HOSTS."
            )
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise Forbidden(
                f"A page at {origin!r} may not call this server. "
                "If a proxy stands between, have it pass the Host header on."
            )


def _hostname(host: str) -> str:
    try:
        address = urlsplit(f"//{host}")
        address.port  # noqa: B018 - raises unless it is a number
    except ValueError:
        return ""
    return address.hostname or ""


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
