"""Reading one attempt's rows of a series: its chunks, and then what is still pending."""

import itertools
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, bindparam, select
from sqlalchemy.orm import Session

from trainprobe_server.store import blocks, pending
from trainprobe_server.store.blocks import Block
from trainprobe_server.store.models import Chunk, Series

#: Part of the stored format: a row's number says which chunk holds it.
CHUNK_ROWS = 1000

_DATA, _OUTLINES = (
    select(part)
    .where(Chunk.series_id == bindparam("series"))
    .where(Chunk.number.in_(bindparam("numbers", expanding=True)))
    .order_by(Chunk.number)
    for part in (Chunk.data, Chunk.outline)
)


class Part:
    """Its rows come in numbered blocks of at most `CHUNK_ROWS`, read a few at a time."""

    def __init__(self, session: Session, series: Series, tail: Block | None = None) -> None:
        self.series, self._session = series, session
        self._tail = blocks.join([tail], series.columns) if tail else {}
        self._stored = -(-series.length // CHUNK_ROWS)
        self.length = series.length + blocks.length(self._tail)
        self.numbers = range(self._stored + -(-blocks.length(self._tail) // CHUNK_ROWS))
        #: The least and the greatest step.
        self.steps = blocks.step_range(self._tail, series.least_step, series.greatest_step)

    def blocks(self, numbers: Sequence[int] | None = None) -> Iterator[Block]:
        return self._load(self.numbers if numbers is None else numbers, outlines=False)

    def outlines(self, numbers: Sequence[int] | None = None) -> Iterator[Block]:
        """Of each block, the ends and the extremes."""
        return self._load(self.numbers if numbers is None else numbers, outlines=True)

    def read(self, start: int, stop: int) -> Block:
        """Rows that are in chunks, by their numbers."""
        first, last = start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS
        whole = blocks.join(list(self.blocks(range(first, last + 1))), self.series.columns)
        return blocks.pick(whole, slice(start - first * CHUNK_ROWS, stop - first * CHUNK_ROWS))

    def _load(self, numbers: Sequence[int], *, outlines: bool) -> Iterator[Block]:
        stored = (number for number in numbers if number < self._stored)
        while some := list(itertools.islice(stored, 500 if outlines else 50)):
            wanted = {"series": self.series.id, "numbers": some}
            found = self._session.connection().scalars(_OUTLINES if outlines else _DATA, wanted)
            yield from map(blocks.decode, found.all())
        for start in ((n - self._stored) * CHUNK_ROWS for n in numbers if n >= self._stored):
            block = blocks.pick(self._tail, slice(start, start + CHUNK_ROWS))
            yield blocks.thin(block, 1) if outlines else block


def parts_of(session: Session, run_id: str, *conditions: ColumnElement[bool]) -> list[Part]:
    query = select(Series).where(Series.run_id == run_id, *conditions)
    found = session.scalars(query.order_by(Series.attempt, Series.id)).all()
    tails = pending.by_series(pending.load(session, run_id))
    parts = (Part(session, series, tails.get(series.id)) for series in found)
    return [part for part in parts if part.length]
