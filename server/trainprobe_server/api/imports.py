"""The routes that `trainprobe import` calls."""

from fastapi import APIRouter

from trainprobe_common.imports import ImportBatch, Imported
from trainprobe_common.schemas import RunId
from trainprobe_server.access import Member
from trainprobe_server.api.quick_json import QuickJsonRoute
from trainprobe_server.services import Shared
from trainprobe_server.store.tracking import imports

router = APIRouter(prefix="/imports", tags=["reporting"], route_class=QuickJsonRoute)


@router.get("/{run_id}")
def get_import(run_id: RunId, _: Member, services: Shared) -> Imported:
    """How far each part of a run has been imported."""
    with services.database.read() as session:
        return Imported(bookmarks=imports.bookmarks(session, run_id))


@router.post("/{run_id}", status_code=204)
def write_import(run_id: RunId, batch: ImportBatch, caller: Member, services: Shared) -> None:
    """Add to a run from another tracker, at its original times. The first batch makes the run."""
    with services.database.write() as session:
        imports.write(session, caller.user, run_id, batch)
    services.changed(run_id)
