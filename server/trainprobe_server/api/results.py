"""Reading a run's results. Responses are streamed, since a run may have millions of points."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe.reporting.events import Rows
from trainprobe_common.protocol import Claim
from trainprobe_common.schemas import Attempt, RunView
from trainprobe_server.access import Viewer
from trainprobe_server.api.runs import describe_with_queue_place
from trainprobe_server.api.streaming import streamed_response
from trainprobe_server.errors import NotFound
from trainprobe_server.services import Services, ServicesDep
from trainprobe_server.store import models
from trainprobe_server.store.runs import reports, runs
from trainprobe_server.store.series.overview import Thinning, Window
from trainprobe_server.store.series.stitching import series_of, shown_attempts
from trainprobe_server.store.table import export

router = APIRouter(prefix="/runs/{run_id}", tags=["results"])
Buckets = Annotated[
    int,
    Query(
        ge=1,
        le=5000,
        description="Downsample to this many buckets. Each keeps its min, its max and a NaN.",
    ),
]
Smoothing = Annotated[
    float,
    Query(
        ge=0,
        lt=1,
        description="Add a running average with this decay, as a column such as `value~0.9`.",
    ),
]
Writer = Callable[[Session, models.Run], Iterable[bytes]]
_EXPORTS: dict[str, tuple[Writer, str]] = {
    "csv": (export.as_csv, "text/csv"),
    "json": (export.as_json, "application/json"),
    "html": (export.as_html, "text/html"),
}


@router.get("/report", response_model=Report)
def get_report(
    run_id: str,
    _: Viewer,
    services: ServicesDep,
    series: Annotated[bool, Query(description="`false` leaves the points out.")] = True,
) -> Response:
    """Get the run's report so far, with every point."""

    def write(session: Session, run: models.Run) -> reports.Json:
        found = series_of(session, run, shown_attempts(run)) if series else {}
        return reports.report_json(reports.report_without_series(session, run), found)

    return _streamed(services, run_id, write)


@router.get("/view", response_model=RunView)
def get_view(
    run_id: str,
    _: Viewer,
    services: ServicesDep,
    buckets: Buckets = 1000,
    smoothing: Smoothing = 0,
) -> Response:
    """Get all that the run's page shows, with long series downsampled."""

    def write(session: Session, run: models.Run) -> reports.Json:
        series = series_of(session, run, shown_attempts(run))
        buckets_per_series = reports.shared_buckets(buckets, series)
        head = reports.report_without_series(session, run)
        view = RunView.model_construct(
            run=describe_with_queue_place(session, run),
            report=head,
            attempts=_attempts(session, run_id),
            thinned=reports.thinned(series, buckets_per_series),
            console=reports.console_end(session, run, reports.SHOWN_CONSOLE),
        )
        thinning = Thinning(buckets_per_series, decay=smoothing)
        return reports.model_json(view, report=reports.report_json(head, series, thinning))

    return _streamed(services, run_id, write)


@router.get("/series", response_model=Rows)
def get_series(
    run_id: str,
    name: str,
    _: Viewer,
    services: ServicesDep,
    buckets: Buckets | None = None,
    x: Annotated[str | None, Query(description="With `buckets`: a column to zoom in on.")] = None,
    low: float = -math.inf,
    high: float = math.inf,
    smoothing: Smoothing = 0,
) -> Response:
    """Get one series in full, or downsampled to `buckets` where `x` is from `low` to `high`."""

    def write(session: Session, run: models.Run) -> reports.Json:
        named = models.Series.name == name.replace("\0", "")  # PostgreSQL's text cannot hold one
        if (series := series_of(session, run, shown_attempts(run), named).get(name)) is None:
            raise NotFound(f"This run has no series {name!r}. Its report lists them.")
        window = Window(x, low, high) if x else None
        thinning = Thinning(buckets, window, smoothing) if buckets else None
        return reports.series_json(name, series, thinning)

    return _streamed(services, run_id, write)


@router.get("/console", response_class=PlainTextResponse)
def get_console(run_id: str, _: Viewer, services: ServicesDep) -> Response:
    """Get the run's console output, from all its attempts."""

    def write(session: Session, run: models.Run) -> Iterator[bytes]:
        return map(str.encode, reports.console_pieces(session, run))

    return _streamed(services, run_id, write, "text/plain")


@router.get("/export", response_class=Response)
def export_run(
    run_id: str, _: Viewer, services: ServicesDep, format: Literal["csv", "json", "html"] = "json"
) -> Response:
    """Export a run. CSV and JSON have every point. HTML is a single page that works offline."""
    response = _streamed(services, run_id, *_EXPORTS[format])
    response.headers["Content-Disposition"] = f'attachment; filename="{run_id}.{format}"'
    return response


def _streamed(
    services: Services, run_id: str, write: Writer, media_type: str = "application/json"
) -> Response:
    return streamed_response(
        services, lambda session: write(session, runs.get(session, run_id)), media_type
    )


def _attempts(session: Session, run_id: str) -> list[Attempt]:
    query = select(models.Attempt, models.Slot.claim).outerjoin(models.Slot)
    in_order = query.order_by(models.Attempt.started_at, models.Attempt.number)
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
        for attempt, claim in session.execute(in_order.where(models.Attempt.run_id == run_id))
    ]
