"""Turning errors into responses. `detail` is a sentence, or for a 422 a list of bad fields."""

import itertools
import logging
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError

from trainprobe.errors import suggest
from trainprobe.options import PROBES
from trainprobe.options.base import most_specific_error
from trainprobe_common.schemas.wording import describe_error
from trainprobe_server.errors import Invalid, Refusal, Unauthenticated
from trainprobe_server.store.db.space import is_disk_full

log = logging.getLogger(__name__)


def install(app: FastAPI) -> None:
    app.exception_handler(Refusal)(_refusal)
    app.exception_handler(RequestValidationError)(_invalid_request)
    for outage in (OperationalError, InterfaceError, TimeoutError):
        app.exception_handler(outage)(_database_unavailable)


async def _refusal(request: Request, error: Refusal) -> Response:
    if isinstance(error, Invalid):
        location = ["body", *error.field.split(".")]
        return _unprocessable(
            [{"loc": location, "msg": str(error).rstrip("."), "type": "value_error"}]
        )
    if not isinstance(error, Unauthenticated):
        return JSONResponse({"detail": str(error)}, error.status)
    if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith(
        "/api/"
    ):
        target = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/login?next={quote(target)}", 303)
    return JSONResponse({"detail": str(error)}, 401, {"WWW-Authenticate": "Bearer"})


async def _invalid_request(_: Request, error: RequestValidationError) -> Response:
    return _unprocessable(list(error.errors())[:20])


async def _database_unavailable(_: Request, error: Exception) -> Response:
    log.warning("The database failed a request: %s", str(error).splitlines()[0])
    if is_disk_full(error):
        detail = "The database's disk is full. Make room on it, or delete some runs."
        return JSONResponse({"detail": detail}, 507, {"Retry-After": "5"})
    detail = "The database does not answer. Try again shortly."
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})


def _unprocessable(problems: list[dict[str, Any]]) -> Response:
    by_field = itertools.groupby(map(_describe, problems), lambda problem: problem["field"])
    return JSONResponse({"detail": [most_specific_error(list(same)) for _, same in by_field]}, 422)


def _describe(problem: dict[str, Any]) -> dict[str, Any]:
    """Describe a validation error without echoing the input, which may be huge, secret or NaN."""
    location, message = list(problem["loc"]), describe_error(problem)
    if location[1:2] == ["probe"] and len(location) > 3 and location[2] in PROBES:
        # Leave out the probe's kind, and which member of a union was tried.
        probe, location = PROBES[location[2]], [*location[:2], location[3]]
        if problem["type"] == "extra_forbidden":
            message = f"There is no such option. {suggest(location[2], probe.model_fields)}"
    if problem["type"] == "json_invalid":
        location, message = ["body"], f"It is not JSON: {problem['ctx']['error']}"
    elif location == ["body"] and isinstance(problem.get("input"), bytes):
        message = "It should be JSON, sent with `Content-Type: application/json`"
    location = [_printable(part) if isinstance(part, str) else part for part in location]
    field = ".".join(map(str, location[1:])) or str(location[0])
    return {"loc": location, "field": field, "msg": _printable(message), "type": problem["type"]}


def _printable(text: str) -> str:
    return text[:500].encode(errors="backslashreplace").decode()
