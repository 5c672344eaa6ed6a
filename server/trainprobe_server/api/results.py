"""Reading what a run has found."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe.reporting import html
from trainprobe.reporting.events import Rows
from trainprobe_common.protocol import Claim
from trainprobe_common.schemas import Attempt, RunView
from trainprobe_server.access import Viewer
from trainprobe_server.api.runs import with_queue_place
from trainprobe_server.errors import NotFound
from trainprobe_server.services import Services, Shared
from trainprobe_server.store import export, models, reports, runs
from trainprobe_server.store.series import Window

router = APIRouter(prefix="/runs/{run_id}", tags=["results"])
Buckets = Annotated[int, Query(ge=1, le=5000, description="Each keeps its extremes and a NaN.")]
_CONSOLE_IN_VIEW = 100_000
_MEDIA_TYPES = {"csv": "text/csv", "json": "application/json", "html": "text/html"}


@router.get("/report")
def get_report(run_id: str, _: Viewer, services: Shared) -> Report:
    """The report so far, with every point."""
    with services.database.read() as session:
        return reports.report_of(session, runs.get(session, run_id))


@router.get("/view")
def get_view(run_id: str, _: Viewer, services: Shared, buckets: Buckets = 1000) -> RunView:
    """What a page needs to draw the run, with long series thinned."""
    with services.database.read() as session:
        run = runs.get(session, run_id)
        long = {
            part.name
            for parts in reports.current_series(session, run).values()
            for part in parts
            if part.length > buckets and "text" not in part.columns.values()
        }
        return RunView.model_construct(
            run=with_queue_place(session, run),
            report=reports.report_of(session, run, buckets),
            attempts=_attempts(session, run_id),
            thinned=sorted(long),
            console=reports.console_of(session, run, _CONSOLE_IN_VIEW),
        )


@router.get("/series")
def get_series(
    run_id: str,
    name: str,
    _: Viewer,
    services: Shared,
    buckets: Buckets | None = None,
    x: Annotated[str | None, Query(description="With `buckets`: a column to zoom in on.")] = None,
    low: float = -math.inf,
    high: float = math.inf,
) -> Rows:
    """One series: whole, or thinned to `buckets` where `x` lies from `low` to `high`."""
    with services.database.read() as session:
        parts = reports.current_series(session, runs.get(session, run_id)).get(name)
        if parts is None:
            raise NotFound(f"This run has no series {name!r}. Its report lists them.")
        block = reports.stitched(session, parts, buckets, Window(x, low, high) if x else None)
    return Rows.model_construct(
        series=name,
        numbers={name: cells.tolist() for name, cells in block.items() if cells.dtype != object},
        text={name: cells.tolist() for name, cells in block.items() if cells.dtype == object},
    )


@router.get("/console", response_class=PlainTextResponse)
def get_console(run_id: str, _: Viewer, services: Shared) -> str:
    with services.database.read() as session:
        return reports.console_of(session, runs.get(session, run_id))


@router.get("/export", response_class=Response)
def export_run(
    run_id: str, _: Viewer, services: Shared, format: Literal["csv", "json", "html"] = "json"
) -> Response:
    """CSV and JSON hold every point. HTML is one page that needs no network."""
    with services.database.read() as session:
        run = runs.get(session, run_id)
        headers = {"Content-Disposition": f'attachment; filename="{run.id}.{format}"'}
        if format == "csv":
            return StreamingResponse(_csv(services, run_id), 200, headers, _MEDIA_TYPES[format])
        if format == "json":
            content = export.as_json(session, run)
        else:
            content = html.page(reports.report_of(session, run, 5000).model_dump_json(), run.name)
    return Response(content, 200, headers, _MEDIA_TYPES[format])


def _csv(services: Services, run_id: str) -> Iterator[str]:
    with services.database.read() as session:
        yield from export.as_csv(session, runs.get(session, run_id))


def _attempts(session: Session, run_id: str) -> list[Attempt]:
    query = select(models.Attempt, models.Slot.claim).outerjoin(models.Slot)
    found = session.execute(
        query.where(models.Attempt.run_id == run_id).order_by(models.Attempt.number)
    )
    return [
        Attempt.model_validate(
            {
                "number": attempt.number,
                "slot": claim and str(Claim.model_validate(claim).slot),
                "outcome": attempt.outcome,
                "started_at": attempt.started_at,
                "ended_at": attempt.ended_at,
            }
        )
        for attempt, claim in found
    ]
