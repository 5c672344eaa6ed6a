"""Faster JSON parsing and serialization, for the busiest routes."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import from_json


def as_response(model: BaseModel) -> Response:
    """Serialize the model here. FastAPI would pass it to a thread only to validate it again."""
    return Response(model.model_dump_json(), media_type="application/json")


class _FastJsonRequest(Request):
    async def json(self) -> Any:
        try:
            return from_json(await self.body())
        # Python's parser accepts lone surrogates, and raises what FastAPI expects.
        except ValueError:
            return await super().json()


class FastJsonRoute(APIRoute):
    """A route that parses its body with pydantic, which reads numbers faster than Python does."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_fast_json(request: Request) -> Response:
            return await handle(_FastJsonRequest(request.scope, request.receive))

        return handle_with_fast_json
