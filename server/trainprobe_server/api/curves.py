"""The curves of many runs in one response, which is much faster than a request for each run."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe_common.schemas import Name
from trainprobe_server.access import Viewer
from trainprobe_server.api.results import Buckets, Smoothing
from trainprobe_server.api.streaming import streamed_response
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.models import Run, Series
from trainprobe_server.store.runs import reports
from trainprobe_server.store.series.overview import Thinning
from trainprobe_server.store.series.stitching import series_of, shown_attempts

router = APIRouter(tags=["results"])
_MAX_RUNS, _MAX_METRICS = 200, 100
_NOT_LAYER_STATISTICS = ~Series.stage.startswith("monitor")


class RunCurves(BaseModel):
    cursor: int = Field(description="The id of the last event that the report includes.")
    thinned: list[str] = Field(
        description="The downsampled series. /series has more of their points."
    )
    report: Report


@router.get("/curves", response_model=dict[str, RunCurves])
def get_curves(
    ids: Annotated[list[str], Query(alias="id", max_length=_MAX_RUNS)],
    _: Viewer,
    services: ServicesDep,
    buckets: Buckets = 1000,
    smoothing: Smoothing = 0,
    means: Annotated[bool, Query(description="Downsample metrics to each bucket's mean.")] = False,
    metrics: Annotated[
        list[Name] | None,
        Query(
            alias="metric",
            max_length=_MAX_METRICS,
            description="Of the logged metrics, only these.",
        ),
    ] = None,
) -> Response:
    """Get the downsampled reports of several runs, by id.

    Unknown ids are skipped. The layer statistics that `watch` records are left out.
    """
    conditions: list[ColumnElement[bool]] = [_NOT_LAYER_STATISTICS]
    if metrics:
        conditions.append(or_(Series.stage != "", Series.name.in_(metrics)))

    def curves_json(session: Session, run: Run) -> reports.Json:
        series = series_of(
            session, run, shown_attempts(run), *(conditions if run.is_training else ())
        )
        thinning = Thinning(reports.shared_buckets(buckets, series), decay=smoothing, means=means)
        head = reports.report_without_series(session, run, series if run.is_training else None)
        thinned = reports.thinned(series, thinning.buckets)
        curves = RunCurves.model_construct(cursor=run.cursor, thinned=thinned, report=head)
        return reports.model_json(curves, report=reports.report_json(head, series, thinning))

    def write(session: Session) -> reports.Json:
        found = session.scalars(select(Run).where(Run.id.in_([*filter(str.isalnum, ids)]))).all()
        return reports.object_json((run.id, curves_json(session, run)) for run in found)

    return streamed_response(services, write, "application/json")
