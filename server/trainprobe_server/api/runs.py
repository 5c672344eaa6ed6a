"""Submitting, reading and cancelling runs."""

from typing import Annotated

from fastapi import APIRouter, Header, Query
from fastapi.responses import PlainTextResponse

from trainprobe import Report
from trainprobe_client.schemas import Name, Run, RunPage, RunView, Submission
from trainprobe_server.access import Member, Viewer
from trainprobe_server.services import Shared
from trainprobe_server.store import lifecycle, reports, runs
from trainprobe_server.store.search import RunQuery, search

router = APIRouter(prefix="/runs", tags=["runs"])
_CONSOLE_IN_VIEW = 100_000


@router.post("", status_code=201)
def submit(
    submission: Submission,
    caller: Member,
    services: Shared,
    idempotency_key: Annotated[Name | None, Header()] = None,
) -> Run:
    """Queue a probe. Requests with the same `Idempotency-Key` make one run."""
    with services.database.write() as session:
        run = runs.describe(runs.create(session, caller.user, submission, idempotency_key))
    services.changed(run.id, may_wait=True)
    return run


@router.get("")
def list_runs(query: Annotated[RunQuery, Query()], _: Viewer, services: Shared) -> RunPage:
    """Runs, the newest first."""
    with services.database.read() as session:
        return search(session, query)


@router.get("/{run_id}")
def get_run(run_id: str, _: Viewer, services: Shared) -> Run:
    with services.database.read() as session:
        return runs.describe(runs.get(session, run_id))


@router.get("/{run_id}/report")
def get_report(run_id: str, _: Viewer, services: Shared) -> Report:
    """The report so far, with every point."""
    with services.database.read() as session:
        return reports.report_of(session, runs.get(session, run_id))


@router.get("/{run_id}/view")
def get_view(
    run_id: str, _: Viewer, services: Shared, buckets: Annotated[int, Query(ge=1, le=5000)] = 1000
) -> RunView:
    """What a page needs to draw the run. Each bucket of a long series keeps its extremes."""
    with services.database.read() as session:
        run = runs.get(session, run_id)
        return RunView.model_construct(
            run=runs.describe(run),
            report=reports.report_of(session, run, buckets),
            console=reports.console_of(session, run, _CONSOLE_IN_VIEW),
        )


@router.get("/{run_id}/console", response_class=PlainTextResponse)
def get_console(run_id: str, _: Viewer, services: Shared) -> str:
    with services.database.read() as session:
        return reports.console_of(session, runs.get(session, run_id))


@router.post("/{run_id}/cancel")
def cancel(run_id: str, _: Member, services: Shared) -> Run:
    """Stop a run and keep what it has found. One that has ended stays as it is."""
    with services.database.write() as session:
        stored = runs.get(session, run_id, lock=True)
        lifecycle.cancel(session, stored)
        run = runs.describe(stored)
    services.changed(run_id)
    return run
