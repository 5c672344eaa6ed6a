"""Series as chunks of columns. Rows are only ever appended."""

from collections.abc import Sequence

from sqlalchemy import func, insert, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from trainprobe.events import Rows
from trainprobe_client import limits
from trainprobe_server.errors import Invalid, TooLarge
from trainprobe_server.store import blocks
from trainprobe_server.store.blocks import Block
from trainprobe_server.store.models import Chunk, Series

#: Part of the stored format: a row's number says which chunk holds it.
CHUNK_ROWS = 1000


def of_attempt(session: Session, run_id: str, attempt: int) -> Sequence[Series]:
    query = select(Series).where(Series.run_id == run_id, Series.attempt == attempt)
    return session.scalars(query.order_by(Series.id)).all()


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
            last = update(Chunk).where(Chunk.series_id == series.id, Chunk.number == number)
            session.connection().execute(last, content)
        else:
            key = {"series_id": series.id, "number": number + start // CHUNK_ROWS}
            session.connection().execute(insert(Chunk), key | content)
    series.length += rows.count
    return series


def read(session: Session, series: Series, start: int = 0, stop: int | None = None) -> Block:
    stop = series.length if stop is None else stop
    first, last = start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS
    whole = blocks.join(_load(session, series, Chunk.data, first, last), series.columns)
    return blocks.pick(whole, slice(start - first * CHUNK_ROWS, stop - first * CHUNK_ROWS))


def overview(session: Session, series: Series, buckets: int) -> Block:
    """The series thinned for drawing. One with text has many lines in it, and stays whole."""
    if "text" in series.columns.values():
        return read(session, series)
    chunks = -(-series.length // CHUNK_ROWS)
    if chunks < buckets / 2:
        return blocks.thin(read(session, series), buckets)
    outlines = blocks.join(_load(session, series, Chunk.outline, 0, chunks), series.columns)
    return blocks.thin(outlines, buckets)


def _load(
    session: Session, series: Series, part: InstrumentedAttribute[bytes], first: int, last: int
) -> list[Block]:
    query = select(part).where(Chunk.series_id == series.id, Chunk.number.between(first, last))
    return [
        blocks.decode(data) for data in session.connection().scalars(query.order_by(Chunk.number))
    ]


def _find_or_create(session: Session, run_id: str, attempt: int, name: str) -> Series:
    ours = (Series.run_id == run_id, Series.attempt == attempt)
    if series := session.scalar(select(Series).where(*ours, Series.name == name)):
        return series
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
