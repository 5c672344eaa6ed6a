"""Moving a run's pending points into the chunks of their series."""

import numpy as np
from sqlalchemy import bindparam, delete, insert, select, update
from sqlalchemy.orm import Session

from trainprobe_server.store.models import Chunk, Pending, Placement, Run, Series
from trainprobe_server.store.runs import metrics
from trainprobe_server.store.series import blocks, pending
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.series.series import CHUNK_ROWS

# 200 steps of 500 metrics. A lower limit rewrites chunks more often, and a higher slows reads.
_MAX_PENDING_CELLS = 500_000
_REPLACE = update(Chunk).filter_by(series_id=bindparam("series"), number=bindparam("last"))


def compact_if_due(session: Session, run: Run) -> None:
    if run.pending_cells >= _MAX_PENDING_CELLS:
        compact(session, run)


def compact(session: Session, run: Run) -> None:
    if not run.pending_cells:
        return
    metrics.refresh(session, run)
    tails = pending.by_series(pending.load(session, run.id))
    with_partial_chunk = select(Series, Chunk.data).outerjoin(
        Chunk, (Chunk.series_id == Series.id) & (Chunk.number == Series.length // CHUNK_ROWS)
    )
    added, replaced, placed = [], [], []
    for series, last in session.execute(with_partial_chunk.where(Series.id.in_(tails))).all():
        tail = tails[series.id]
        placed.append(_placement(series, tail))
        rows = blocks.join([blocks.decode(last), tail] if last else [tail], series.columns)
        for start in range(0, blocks.length(rows), CHUNK_ROWS):
            part = blocks.pick(rows, slice(start, start + CHUNK_ROWS))
            content = {"data": blocks.pack(part), "outline": blocks.encode(blocks.thin(part, 1))}
            number = (series.length + start) // CHUNK_ROWS
            if last and not start:
                replaced.append({"series": series.id, "last": number} | content)
            else:
                added.append({"series_id": series.id, "number": number} | content)
        series.length += blocks.length(tail)
        min_step, max_step = blocks.step_range(tail, series.least_step, series.greatest_step)
        if min_step <= max_step:
            series.least_step, series.greatest_step = min_step, max_step
    events = blocks.join(placed, blocks.kinds(placed[0]))
    events = blocks.pick(events, np.argsort(events["cursor"]))
    connection = session.connection()
    if added:
        connection.execute(insert(Chunk), added)
    if replaced:
        connection.execute(_REPLACE, replaced)
    connection.execute(delete(Pending).where(Pending.run_id == run.id))
    session.add(
        Placement(run_id=run.id, cursor=int(events["cursor"][-1]), data=blocks.pack(events))
    )
    run.pending_cells = 0


def _placement(series: Series, tail: Block) -> Block:
    """Return the rows of the series that each event in the tail will occupy."""
    cursors, starts, counts = np.unique(tail[pending.CURSOR], return_index=True, return_counts=True)
    return {
        "cursor": cursors,
        "series": np.full(len(cursors), float(series.id)),
        "start": starts + float(series.length),
        "count": counts.astype(float),
    }
