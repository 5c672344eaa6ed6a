"""The routes that `trainprobe import` calls."""

from fastapi import APIRouter

from trainprobe_common.imports import ImportBatch, Imported
from trainprobe_common.schemas import RunId
from trainprobe_server.access import Member
from trainprobe_server.api.fast_json import FastJsonRoute
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.tracking import imports

router = APIRouter(prefix="/imports", tags=["reporting"], route_class=FastJsonRoute)


@router.get("/{run_id}")
def get_import(run_id: RunId, _: Member, services: ServicesDep) -> Imported:
    """Get how far each part of a run has been imported."""
    with services.database.read() as session:
        return Imported(bookmarks=imports.bookmarks(session, run_id))


@router.post("/{run_id}", status_code=204)
def write_import(run_id: RunId, batch: ImportBatch, caller: Member, services: ServicesDep) -> None:
    """Import data from another tracker at its original times. The first batch creates the run."""
    with services.database.write() as session:
        imports.write(session, caller.user, run_id, batch)
    services.changed(run_id)
