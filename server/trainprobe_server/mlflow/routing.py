"""Responses and errors in the format that MLflow's client expects."""

from collections.abc import Callable, Coroutine, Iterable, Iterator
from itertools import islice
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json

from trainprobe_server.api.fast_json import FastJsonRoute
from trainprobe_server.errors import Refusal

_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    409: "RESOURCE_ALREADY_EXISTS",
    413: "RESOURCE_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}
_ITEMS_AT_A_TIME = 1000
_JSON = "application/json"


def error(status: int, message: str, code: str | None = None) -> Response:
    code = code or _CODES.get(status, "INVALID_PARAMETER_VALUE")
    return Response(to_json({"error_code": code, "message": message}), status, None, _JSON)


def json_response(body: object) -> Response:
    return Response(to_json(body, inf_nan_mode="strings"), media_type=_JSON)


def page(name: str, items: Iterable[object], start: int, max_items: int | None) -> Iterator[bytes]:
    """Stream one page of `items` as JSON, with a token for the next page if there are more."""
    items = iter(items)
    shown, comma = islice(items, max_items), b""
    yield b'{"%s":[' % name.encode()
    while batch := list(islice(shown, _ITEMS_AT_A_TIME)):
        yield comma + to_json(batch, inf_nan_mode="strings")[1:-1]
        comma = b","
    has_more = max_items and next(items, None) is not None
    yield b'],"next_page_token":"%d"}' % (start + (max_items or 0)) if has_more else b"]}"


class MlflowRoute(FastJsonRoute):
    """A route that returns its errors in MLflow's format."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_mlflow(request: Request) -> Response:
            try:
                return await handle(request)
            except Refusal as refusal:
                return error(400 if refusal.status == 422 else refusal.status, str(refusal))
            except RequestValidationError as invalid:
                problem = invalid.errors()[0]
                field = ".".join(map(str, problem["loc"][1:])) or "the request"
                return error(400, f"`{field}`: {problem['msg'].removeprefix('Value error, ')}.")

        return handle_as_mlflow
