"""JSON in and out, for the busiest routes."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import from_json


def as_response(model: BaseModel) -> Response:
    """FastAPI would send the model to another thread, only to validate it again."""
    return Response(model.model_dump_json(), media_type="application/json")


class _QuickRequest(Request):
    async def json(self) -> Any:
        try:
            return from_json(await self.body())
        except ValueError:  # Python's takes lone surrogates, and fails as FastAPI expects
            return await super().json()


class QuickJsonRoute(APIRoute):
    """For bodies that are mostly numbers, which pydantic's parser reads faster than Python's."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_quickly(request: Request) -> Response:
            return await handle(_QuickRequest(request.scope, request.receive))

        return handle_quickly
