"""Uploading and fetching code."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool

from trainprobe_common import archive, limits
from trainprobe_common.errors import BundleError
from trainprobe_common.schemas import Digest
from trainprobe_server.access import Member, Viewer, ViewerOrWorker
from trainprobe_server.errors import Conflict, Invalid, NotFound
from trainprobe_server.services import Services, ServicesDep
from trainprobe_server.store.files import bundles

router = APIRouter(prefix="/bundles/{digest}", tags=["code"])
_ZIP = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}


@router.put("", status_code=204, openapi_extra={"requestBody": _ZIP})
async def put_bundle(digest: Digest, request: Request, _: Member, services: ServicesDep) -> None:
    """Upload a zip file of code under its SHA-256."""
    await run_in_threadpool(_store, services, await request.body(), digest)


@router.get("", response_class=Response, responses={200: _ZIP})
def get_bundle(digest: Digest, _: ViewerOrWorker, services: ServicesDep) -> Response:
    """Download a bundle as a zip file."""
    with services.database.read() as session:
        return Response(bundles.get(session, digest).content, media_type="application/zip")


@router.get("/files")
def list_files(digest: Digest, _: Viewer, services: ServicesDep) -> dict[str, int]:
    """List a bundle's files, with their sizes in bytes."""
    with services.database.read() as session:
        return bundles.get(session, digest).files


@router.get("/file", response_class=PlainTextResponse)
def get_file(digest: Digest, path: str, _: Viewer, services: ServicesDep) -> str:
    """Get one file of a bundle as text, up to its first megabyte."""
    with services.database.read() as session:
        bundle = bundles.get(session, digest)
        if path not in bundle.files:
            raise NotFound(f"The bundle has no file {path!r}.")
        try:
            content = archive.read_file(bundle.content, path, limits.SOURCE_CHARACTERS)
        except BundleError as error:
            raise Conflict(str(error)) from None
    return content.decode("utf-8-sig", errors="replace")


def _store(services: Services, content: bytes, digest: str) -> None:
    if (actual := archive.digest_of(content)) != digest:
        raise Invalid("digest", f"The body's SHA-256 is {actual}. Put it under that name")
    with services.database.write() as session:
        bundles.put(session, content, digest)
