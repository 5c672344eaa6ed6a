"""Responses that are streamed from one snapshot of the database."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from fastapi import Response
from fastapi.responses import StreamingResponse
from sqlalchemy.orm import Session

from trainprobe_server.services import Services

_PIECE_BYTES = 500_000


def streamed_response(
    services: Services, write: Callable[[Session], Iterable[bytes]], media_type: str
) -> Response:
    def pieces() -> Iterator[bytes]:
        with services.database.read() as session:
            gathered = bytearray()
            for piece in write(session):
                gathered += piece
                if len(gathered) >= _PIECE_BYTES:
                    yield bytes(gathered)
                    gathered.clear()
        yield bytes(gathered)

    rest = pieces()
    first = next(rest)  # until now, an error can still become the response
    if len(first) < _PIECE_BYTES:
        return Response(first, media_type=media_type)
    return StreamingResponse(itertools.chain([first], rest), media_type=media_type)
