"""A run's histograms, by key and step."""

from collections.abc import Sequence

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from trainprobe_common.schemas import Histogram
from trainprobe_server.store.models import Run, StoredHistogram
from trainprobe_server.store.series.ingest import first_step

_MAX_SHOWN = 200


def add(session: Session, run: Run, attempt: int, events: Sequence[Histogram]) -> None:
    offset = first_step(session, run, attempt) if any(each.relative for each in events) else 0
    records = [
        {"key": e.key, "step": e.step + offset * e.relative, "counts": e.counts, "edges": e.edges}
        for e in events
    ]
    if records:
        session.connection().execute(insert(StoredHistogram).values(run_id=run.id), records)


def counts_by_key(session: Session, run_id: str) -> dict[str, int]:
    query = select(StoredHistogram.key, func.count()).filter_by(run_id=run_id)
    return dict(session.execute(query.group_by(StoredHistogram.key)).all())


def over_time(session: Session, run_id: str, key: str) -> list[Histogram]:
    """Return a key's histograms by step. Of many, return an even sample that has both ends."""
    in_order = StoredHistogram.step, StoredHistogram.id
    ids = select(StoredHistogram.id).filter_by(run_id=run_id, key=key).order_by(*in_order)
    if len(chosen := session.scalars(ids).all()) > _MAX_SHOWN:
        chosen = [chosen[n * (len(chosen) - 1) // (_MAX_SHOWN - 1)] for n in range(_MAX_SHOWN)]
    found = select(StoredHistogram).where(StoredHistogram.id.in_(chosen)).order_by(*in_order)
    return [Histogram.model_validate(each, from_attributes=True) for each in session.scalars(found)]
