"""Replaying a run's event stream from any cursor, whether its rows are pending or in chunks."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from pydantic_core import to_json
from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.reporting.wire import FORMAT
from trainprobe_server.store.models import Event, Placement, Series
from trainprobe_server.store.series import blocks, pending
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.series.ingest import unqualified
from trainprobe_server.store.series.series import Part

#: An event's cursor, and its JSON.
Message = tuple[int, str]
_MAX_OTHERS = 100
_MAX_EVENTS = 10_000


def read_after(session: Session, run_id: str, cursor: int) -> list[Message]:
    """Return the next consecutive events after `cursor`. There may be more after them."""
    query = select(Event.cursor, Event.payload).where(Event.run_id == run_id, Event.cursor > cursor)
    others = session.execute(query.order_by(Event.cursor).limit(_MAX_OTHERS)).all()
    last = cursor + _MAX_EVENTS
    if len(others) == _MAX_OTHERS:
        last = min(last, others[-1].cursor)
    later = select(Placement).where(Placement.run_id == run_id, Placement.cursor > cursor)
    if placement := session.scalar(later.order_by(Placement.cursor).limit(1)):
        last = min(last, placement.cursor)
        rows = _from_chunks(session, blocks.decode(placement.data), range(cursor + 1, last + 1))
    else:
        named = select(Series.id, Series.stage, Series.name).where(Series.run_id == run_id)
        records = pending.load(session, run_id, cursor)
        found = session.execute(named) if records else ()
        names = {series_id: (stage, name) for series_id, stage, name in found}
        rows = from_pending(records, names, range(cursor + 1, last + 1))
    messages = [(at, payload) for at, payload in others if at <= last]
    return sorted([*messages, *rows])


def from_pending(
    records: Iterable[Block], names: Mapping[int, tuple[str, str]], cursors: range
) -> Iterator[Message]:
    for record in records:
        wanted = blocks.pick(record, _among(record[pending.CURSOR], cursors))
        for cursor, rows in blocks.split(wanted, pending.CURSOR).items():
            stage, name = names[int(rows.pop(pending.SERIES)[0])]
            yield cursor, _rows_event(stage, unqualified(stage, name), rows)


def _from_chunks(session: Session, placement: Block, cursors: range) -> Iterator[Message]:
    wanted = blocks.pick(placement, _among(placement["cursor"], cursors))
    by_series = blocks.split(wanted, "series")
    for series in session.scalars(select(Series).where(Series.id.in_(by_series))).all():
        events, name = by_series[series.id], unqualified(series.stage, series.name)
        starts = events["start"].astype(int)
        stops = starts + events["count"].astype(int)
        first = int(starts[0])
        block = Part(session, series).read(first, int(stops[-1]))
        for cursor, start, stop in zip(events["cursor"], starts, stops, strict=True):
            rows = blocks.pick(block, slice(start - first, stop - first))
            yield int(cursor), _rows_event(series.stage, name, rows)


def _among(column: np.ndarray, cursors: range) -> np.ndarray:
    return (column >= cursors.start) & (column < cursors.stop)


def _rows_event(stage: str, series: str, rows: Block) -> str:
    event = {"format": FORMAT, "stage": stage, "type": "rows", "series": series}
    numbers = {name: cells.tolist() for name, cells in rows.items() if cells.dtype != object}
    text = {name: cells.tolist() for name, cells in rows.items() if cells.dtype == object}
    return to_json(event | {"numbers": numbers, "text": text}, inf_nan_mode="strings").decode()
