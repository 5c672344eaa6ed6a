"""Middleware that times and logs requests by route. It never logs a query, header or body."""

import logging
import time

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)
_SECONDS = Histogram(
    "trainprobe_request_seconds", "Time until the response started.", ["method", "route", "status"]
)


class RequestMetrics:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start" and "route" in scope:
                method, route, status = scope["method"], scope["route"].path, message["status"]
                _SECONDS.labels(method, route, status).observe(time.perf_counter() - began)
                level = logging.INFO if status in (401, 403, 413, 429) else logging.DEBUG
                log.log(level, "%s %s: %d", method, route, status, extra={"status": status})
            await send(message)

        await self._app(scope, receive, send_and_record)
