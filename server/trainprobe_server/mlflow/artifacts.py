"""MLflow's routes for a run's files, or artifacts. Each path starts with the run's id."""

import hashlib

from fastapi import APIRouter, Request, Response
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from trainprobe.words import size
from trainprobe_common import limits
from trainprobe_common.stored_files import NewFile, check_name
from trainprobe_server.access import Member, Viewer
from trainprobe_server.api.files import get_file
from trainprobe_server.errors import Refusal, TooLarge
from trainprobe_server.guard import MLFLOW_FILES
from trainprobe_server.mlflow import writing
from trainprobe_server.mlflow.routing import MlflowRoute, json_response
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.files import files, pieces
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import runs

router = APIRouter(prefix=MLFLOW_FILES, route_class=MlflowRoute, include_in_schema=False)


@router.put("/{run_id}/{path:path}")
async def put_artifact(
    run_id: str, path: str, request: Request, caller: Member, services: ServicesDep
) -> Response:
    """Store a file that comes in one request, a piece at a time as it arrives."""
    database, quota = services.database, services.settings.files_quota

    def lock(session: Session) -> Run:
        return writing.lock_for_user(session, run_id, caller.user)

    def admit() -> None:
        with database.write() as session:
            lock(session)

    def put(content: bytearray) -> None:
        digests.append(hashlib.sha256(content).hexdigest())
        pieces.put(database, services.files, lock, quota, {digests[-1]: bytes(content)})

    def commit() -> None:
        with database.write() as session:
            files.add(session, lock(session), NewFile(path=path, pieces=digests))

    try:
        check_name(path)
    except ValueError as error:
        raise Refusal(f"The file {path[:200]!r} cannot have that name: {error}.") from None
    if int(request.headers.get("content-length", 0)) > quota:
        raise TooLarge(
            f"This file is larger than the quota of {size(quota)}. "
            "Ask an admin to raise TRAINPROBE_FILES_GB_PER_USER."
        )
    await run_in_threadpool(admit)
    digests: list[str] = []
    buffer = bytearray()
    try:
        async for chunk in request.stream():
            buffer += chunk
            while len(buffer) >= limits.PIECE_BYTES:
                await run_in_threadpool(put, buffer[: limits.PIECE_BYTES])
                del buffer[: limits.PIECE_BYTES]
    except ClientDisconnect:
        raise Refusal("The file was cut short. Send it again.") from None
    if buffer:
        await run_in_threadpool(put, buffer)
    await run_in_threadpool(commit)
    return json_response({})


@router.get("/{run_id}/{path:path}")
def get_artifact(run_id: str, path: str, caller: Viewer, services: ServicesDep) -> Response:
    return get_file(run_id, path, caller, services)


@router.get("")
def list_artifacts(path: str, _: Viewer, services: ServicesDep) -> Response:
    """List the files and folders directly inside one folder."""
    run_id, _slash, folder = path.strip("/").partition("/")
    prefix = f"{folder}/" if folder else ""
    entries = {}
    with services.database.read() as session:
        for file in files.of_run(session, runs.get(session, run_id).id):
            if file.path.startswith(prefix):
                name, is_dir, _rest = file.path.removeprefix(prefix).partition("/")
                length = {} if is_dir else {"file_size": file.size}
                entries[name] = {"path": name, "is_dir": bool(is_dir), **length}
    return json_response({"files": list(entries.values())})
