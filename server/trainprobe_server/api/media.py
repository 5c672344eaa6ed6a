"""A run's logged media and histograms. The file routes serve the media's content."""

from fastapi import APIRouter

from trainprobe_common.schemas import Histogram, Name
from trainprobe_common.stored_files import LoggedFile, LoggedMedia
from trainprobe_server.access import Viewer
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.files import files
from trainprobe_server.store.runs import runs
from trainprobe_server.store.series import histograms

router = APIRouter(prefix="/runs/{run_id}", tags=["results"])


@router.get("/media")
def list_media(run_id: str, _: Viewer, services: ServicesDep) -> LoggedMedia:
    """List the logged files and count the histograms, by key."""
    with services.database.read() as session:
        media = LoggedMedia(
            histograms=histograms.counts_by_key(session, runs.get(session, run_id).id)
        )
        for key, file_id, path, step, caption in files.logged(session, run_id):
            file = LoggedFile(id=file_id, path=path, step=step, caption=caption)
            media.files.setdefault(key, []).append(file)
    return media


@router.get("/histograms")
def list_histograms(run_id: str, key: Name, _: Viewer, services: ServicesDep) -> list[Histogram]:
    """Get one key's histograms in order of step. Of more than 200, an even sample is returned."""
    with services.database.read() as session:
        return histograms.over_time(session, runs.get(session, run_id).id, key)
