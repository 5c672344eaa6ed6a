"""Many runs' curves in one answer. A request for each would cost more than its points do."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe_common.schemas import Name
from trainprobe_server.access import Viewer
from trainprobe_server.api.results import Buckets, Smoothing
from trainprobe_server.api.streaming import streamed
from trainprobe_server.services import Shared
from trainprobe_server.store.models import Run, Series
from trainprobe_server.store.runs import reports
from trainprobe_server.store.series.overview import Thinning
from trainprobe_server.store.series.stitching import series_of, shown_attempts

router = APIRouter(tags=["results"])
_MOST_RUNS, _MOST_METRICS = 200, 100
_NOT_WATCHED = ~Series.stage.startswith("monitor")


class Curves(BaseModel):
    cursor: int = Field(description="The run's last event that the report holds.")
    thinned: list[str] = Field(description="Series for which /series has more detail.")
    report: Report


@router.get("/curves", response_model=dict[str, Curves])
def get_curves(
    ids: Annotated[list[str], Query(alias="id", max_length=_MOST_RUNS)],
    _: Viewer,
    services: Shared,
    buckets: Buckets = 1000,
    smoothing: Smoothing = 0,
    means: Annotated[bool, Query(description="A metric's buckets keep their means.")] = False,
    metrics: Annotated[
        list[Name] | None,
        Query(alias="metric", max_length=_MOST_METRICS, description="Of those logged, only these."),
    ] = None,
) -> Response:
    """By id, the thinned report of each of these runs that exists, without what `watch` saw."""
    wanted: list[ColumnElement[bool]] = [_NOT_WATCHED]
    if metrics:
        wanted.append(or_(Series.stage != "", Series.name.in_(metrics)))

    def of_run(session: Session, run: Run) -> reports.Json:
        series = series_of(session, run, shown_attempts(run), *(wanted if run.is_training else ()))
        thinning = Thinning(reports.shared_buckets(buckets, series), decay=smoothing, means=means)
        head = reports.head_of(session, run, series if run.is_training else None)
        thinned = reports.thinned(series, thinning.buckets)
        curves = Curves.model_construct(cursor=run.cursor, thinned=thinned, report=head)
        return reports.model_json(curves, report=reports.report_json(head, series, thinning))

    def write(session: Session) -> reports.Json:
        found = session.scalars(select(Run).where(Run.id.in_([*filter(str.isalnum, ids)]))).all()
        return reports.object_json((run.id, of_run(session, run)) for run in found)

    return streamed(services, write, "application/json")
