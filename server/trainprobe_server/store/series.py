"""Series as chunks of columns. Rows are only ever appended."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Select, bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from trainprobe.reporting.events import Rows
from trainprobe_common import limits
from trainprobe_server.errors import Invalid, TooLarge
from trainprobe_server.store import blocks
from trainprobe_server.store.blocks import Block
from trainprobe_server.store.models import Chunk, Series

#: Part of the stored format: a row's number says which chunk holds it.
CHUNK_ROWS = 1000
_MOST_MIXED_ROWS = 60_000

# Every batch of points runs these, and building a statement costs as much as running it.
_NAMED = select(Series).filter_by(
    run_id=bindparam("run"), attempt=bindparam("attempt"), name=bindparam("name")
)
_IN_SERIES = Chunk.series_id == bindparam("series")
_DATA, _OUTLINES = (
    select(part)
    .where(_IN_SERIES, Chunk.number.between(bindparam("first"), bindparam("last")))
    .order_by(Chunk.number)
    for part in (Chunk.data, Chunk.outline)
)
_ADD_CHUNK = insert(Chunk)
_REPLACE_CHUNK = update(Chunk).where(_IN_SERIES, Chunk.number == bindparam("last"))


def of_run(session: Session, run_id: str, *conditions: ColumnElement[bool]) -> Sequence[Series]:
    query = select(Series).where(Series.run_id == run_id, *conditions)
    return session.scalars(query.order_by(Series.attempt, Series.id)).all()


def append(session: Session, run_id: str, attempt: int, rows: Rows) -> Series:
    """Fill up the last chunk before starting another, however few rows arrive at a time."""
    series = _find_or_create(session, run_id, attempt, rows.qualify(rows.series))
    _declare_columns(series, rows)
    number, filled = divmod(series.length, CHUNK_ROWS)
    block = blocks.from_rows(rows)
    if filled:
        block = blocks.join([read(session, series, number * CHUNK_ROWS), block], series.columns)
    for start in range(0, blocks.length(block), CHUNK_ROWS):
        part = blocks.pick(block, slice(start, start + CHUNK_ROWS))
        content = {"data": blocks.encode(part), "outline": blocks.encode(blocks.thin(part, 1))}
        if filled and not start:
            key = {"series": series.id, "last": number}
            session.connection().execute(_REPLACE_CHUNK, key | content)
        else:
            key = {"series_id": series.id, "number": number + start // CHUNK_ROWS}
            session.connection().execute(_ADD_CHUNK, key | content)
    series.length += rows.count
    return series


def read(session: Session, series: Series, start: int = 0, stop: int | None = None) -> Block:
    stop = series.length if stop is None else stop
    first, last = start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS
    whole = blocks.join(_load(session, series, _DATA, first, last), series.columns)
    return blocks.pick(whole, slice(start - first * CHUNK_ROWS, stop - first * CHUNK_ROWS))


class Window(NamedTuple):
    """The rows whose `column` lies from `low` to `high`."""

    column: str
    low: float
    high: float


def overview(session: Session, series: Series, buckets: int, window: Window | None = None) -> Block:
    """The series thinned for drawing."""
    if "text" in series.columns.values():
        return _some_steps(session, series)
    first, last = 0, (series.length - 1) // CHUNK_ROWS
    if window is None and last < buckets / 2:
        return blocks.thin(read(session, series), buckets)
    parts = _load(session, series, _OUTLINES, first, last)
    if window:
        near = [number for number, outline in enumerate(parts) if _reaches(outline, window)]
        first, last = (max(0, near[0] - 1), near[-1] + 1) if near else (0, -1)
    few = last - first < buckets / 2
    parts = _load(session, series, _DATA, first, last) if few else parts[first : last + 1]
    block = blocks.join(parts, series.columns)
    if window and parts:
        column = block[window.column]
        left, right = column < window.low, column > window.high
        # One row more on each side, so that the line runs to the chart's edges.
        outside = (left & np.append(left[1:], False)) | (right & np.append(False, right[:-1]))
        block = blocks.pick(block, ~outside)
    return blocks.thin(block, buckets)


def _some_steps(session: Session, series: Series) -> Block:
    """A series with text holds many lines, or a heatmap. A long one keeps whole steps, evenly."""
    block = read(session, series)
    if series.length <= _MOST_MIXED_ROWS or series.columns.get("step") != "number":
        return block
    stride = -(-series.length // _MOST_MIXED_ROWS)
    return blocks.pick(block, np.isin(block["step"], np.unique(block["step"])[::-stride]))


def _reaches(outline: Block, window: Window) -> bool:
    column = outline.get(window.column)
    return column is not None and bool(
        (column <= window.high).any() and (column >= window.low).any()
    )


def _load(
    session: Session, series: Series, parts: Select[bytes], first: int, last: int
) -> list[Block]:
    span = {"series": series.id, "first": first, "last": last}
    return [blocks.decode(data) for data in session.connection().scalars(parts, span)]


def _find_or_create(session: Session, run_id: str, attempt: int, name: str) -> Series:
    if series := session.scalar(_NAMED, {"run": run_id, "attempt": attempt, "name": name}):
        return series
    ours = (Series.run_id == run_id, Series.attempt == attempt)
    if len(name) > limits.NAME_CHARACTERS:
        raise TooLarge(f"A series' name may have {limits.NAME_CHARACTERS} characters. Shorten it.")
    if (session.scalar(select(func.count()).where(*ours)) or 0) >= limits.SERIES_PER_RUN:
        raise TooLarge(f"A run may have {limits.SERIES_PER_RUN:,} series, so `{name}` is refused.")
    series = Series(run_id=run_id, attempt=attempt, name=name, columns={}, length=0)
    session.add(series)
    session.flush()
    return series


def _declare_columns(series: Series, rows: Rows) -> None:
    given = dict.fromkeys(rows.numbers, "number") | dict.fromkeys(rows.text, "text")
    for name, kind in given.items():
        if series.columns.get(name, kind) != kind:
            raise Invalid("events", f"Column `{name}` of `{series.name}` cannot change to {kind}")
    columns = series.columns | given
    if len(columns) > limits.COLUMNS_PER_SERIES:
        raise TooLarge(
            f"A series may have {limits.COLUMNS_PER_SERIES} columns. Split `{series.name}`."
        )
    series.columns = columns
