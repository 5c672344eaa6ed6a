"""A run's files. They are sent in pieces, so that a transfer can be verified and resumed."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from trainprobe_common import limits
from trainprobe_common.schemas import Digest
from trainprobe_common.stored_files import (
    FileChanges,
    PieceList,
    StoredFile,
    image_type,
    join_pieces,
    split_pieces,
)
from trainprobe_server.access import Bearer, Roles, ViewerOrWorker, authenticate
from trainprobe_server.errors import Invalid, NotFound, TooLarge
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.files import files, pieces
from trainprobe_server.store.models import Piece, Run
from trainprobe_server.store.runs import leases, runs

router = APIRouter(prefix="/runs/{run_id}", tags=["files"])
_OCTETS = "application/octet-stream"
_AUDIO_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg", "ogg": "audio/ogg", "flac": "audio/flac"}
_BYTES = {"content": {_OCTETS: {"schema": {"type": "string", "format": "binary"}}}}
_REPLACED = "That file has been replaced or deleted meanwhile. Download it again."
# A browser that opens a stored file must not run any script in it.
_NO_SCRIPTS = {"Content-Security-Policy": "sandbox"}


def _writer(
    run_id: str, request: Request, bearer: Bearer, services: ServicesDep
) -> Callable[[Session], Run]:
    """Admit the run's owner, an admin, or the worker that runs it.

    Returns a function that locks the run in a session, and checks the permission again.
    """
    secret = bearer.credentials if bearer else ""

    def as_worker(session: Session) -> Run:
        if run := leases.run_of_attempt_token(session, secret, run_id, services.settings):
            return run
        raise NotFound("This attempt is over.")

    with services.database.write() as session:
        if leases.run_of_attempt_token(session, secret, run_id, services.settings):
            return as_worker
    caller = Roles("admin", "member").admit(authenticate(request, bearer, services))

    def as_user(session: Session) -> Run:
        runs.refuse_deleted(session, run_id)
        return runs.lock_for_user(session, run_id, caller.user)

    return as_user


LockRun = Annotated[Callable[[Session], Run], Depends(_writer)]


@router.get("/files")
def list_files(
    run_id: str,
    _: ViewerOrWorker,
    services: ServicesDep,
    with_pieces: Annotated[bool, Query(alias="pieces")] = False,
    internal: Annotated[bool, Query(description="Include the files under `.trainprobe/`.")] = False,
    logged: Annotated[bool, Query(description="Include the files that /media lists.")] = True,
) -> list[StoredFile]:
    """List a run's files by name. An image appears once for each version, the latest last."""
    with services.database.read() as session:
        run_id = runs.get(session, run_id).id
        stored = files.of_run(session, run_id, internal=internal, logged=logged)
        found = (StoredFile.model_validate(file, from_attributes=True) for file in stored)
        return [file if with_pieces else file.model_copy(update={"pieces": []}) for file in found]


@router.patch("/files", status_code=204)
def change_files(changes: FileChanges, lock: LockRun, services: ServicesDep) -> None:
    """Add files whose pieces have been uploaded, and delete files."""
    with services.database.write() as session:
        run = lock(session)
        files.change(session, run, changes, at_once=not changes.add)
    if not changes.add:
        pieces.discard_due(services.database, services.files, run.id)


@router.get("/pieces")
def list_pieces(lock: LockRun, services: ServicesDep) -> list[Digest]:
    """List the digests of the pieces that are stored, and so need not be uploaded again."""
    with services.database.write() as session:
        return list(pieces.of_run(session, lock(session).id))


@router.put("/pieces/{digest}", status_code=204, openapi_extra={"requestBody": _BYTES})
async def put_piece(digest: Digest, request: Request, lock: LockRun, services: ServicesDep) -> None:
    """Upload one piece of up to 8,000,000 bytes under its SHA-256."""

    def store(content: bytes) -> None:
        if (actual := hashlib.sha256(content).hexdigest()) != digest:
            raise Invalid("digest", f"The body's SHA-256 is {actual}. Send the piece again")
        quota = services.settings.files_quota
        pieces.put(services.database, services.files, lock, quota, {digest: content})

    await run_in_threadpool(store, await request.body())


@router.put("/pieces", status_code=204, openapi_extra={"requestBody": _BYTES})
async def put_pieces(request: Request, lock: LockRun, services: ServicesDep) -> None:
    """Upload several small pieces. Each follows its SHA-256 and its length in four bytes."""

    def store(body: bytes) -> None:
        try:
            contents = split_pieces(body)
        except ValueError as error:
            raise Invalid("body", f"{error}. Send the pieces again") from None
        pieces.put(services.database, services.files, lock, services.settings.files_quota, contents)

    await run_in_threadpool(store, await request.body())


@router.post("/pieces/read", response_class=Response, responses={200: _BYTES})
def read_pieces(
    run_id: str, wanted: PieceList, _: ViewerOrWorker, services: ServicesDep
) -> Response:
    """Download several small pieces, in the format that `PUT /pieces` takes."""
    with services.database.read() as session:
        among = Piece.digest.in_(wanted.digests)
        found = pieces.of_run(session, runs.get(session, run_id).id, among)
    if found.keys() != set(wanted.digests):
        raise NotFound(_REPLACED)
    if sum(piece.size for piece in found.values()) > limits.PIECE_BYTES:
        raise TooLarge(f"These pieces have over {limits.PIECE_BYTES:,} bytes. Ask for fewer.")
    contents = {digest: services.files.read(piece.name) for digest, piece in found.items()}
    return Response(join_pieces(contents), media_type=_OCTETS, headers=_NO_SCRIPTS)


@router.get("/pieces/{digest}", response_class=Response, responses={200: _BYTES})
def get_piece(run_id: str, digest: Digest, _: ViewerOrWorker, services: ServicesDep) -> Response:
    """Download one piece."""
    with services.database.read() as session:
        query = select(Piece.name).filter_by(run_id=runs.get(session, run_id).id, digest=digest)
        if (name := session.scalar(query.where(Piece.is_stored).limit(1))) is None:
            raise NotFound(_REPLACED)
    return Response(services.files.read(name), media_type=_OCTETS, headers=_NO_SCRIPTS)


@router.get("/file", response_class=Response, responses={200: _BYTES})
def get_file(
    run_id: str,
    path: str,
    _: ViewerOrWorker,
    services: ServicesDep,
    version: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    byte_range: Annotated[str, Header(alias="Range")] = "",
    if_range: Annotated[str | None, Header(alias="If-Range")] = None,
) -> Response:
    """Download a file, or a `Range` of it. For an earlier image, give its `id` as `version`."""
    with services.database.read() as session:
        file = files.find(session, run_id, path, version)
        conditions = (
            [Piece.digest.in_(file.pieces)] if len(file.pieces) <= limits.PIECES_PER_REQUEST else []
        )
        stored = pieces.of_run(session, run_id, *conditions)
        names = [stored[digest].name for digest in file.pieces]
    etag = f'"{hashlib.sha256(str(file.pieces).encode()).hexdigest()}"'
    span = _parse_range(byte_range, file.size) if if_range in (None, etag) else None
    start, stop = span or (0, file.size)

    def content() -> Iterator[bytes]:
        for first in range(start - start % limits.PIECE_BYTES, stop, limits.PIECE_BYTES):
            piece = services.files.read(names[first // limits.PIECE_BYTES])
            yield piece[max(0, start - first) : stop - first]

    media_type = image_type(path) or _AUDIO_TYPES.get(path.rpartition(".")[2], _OCTETS)
    disposition = "inline" if image_type(path) else "attachment"
    headers = _NO_SCRIPTS | {
        "ETag": etag,
        "Accept-Ranges": "bytes",
        "Content-Length": str(stop - start),
    }
    headers["Content-Disposition"] = (
        f"{disposition}; filename*=UTF-8''{quote(path.rpartition('/')[2])}"
    )
    if span:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{file.size}"
    return StreamingResponse(content(), 206 if span else 200, headers, media_type)


def _parse_range(header: str, size: int) -> tuple[int, int] | None:
    """Parse a simple `Range` header. HTTP lets a server answer any other with the whole file."""
    if found := re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", header):
        start, stop = int(found[1]), min(size, int(found[2] or size) + 1)
        return (start, stop) if start < stop else None
    return None
