"""Reading one attempt's rows of a series: its chunks, and then what is still pending."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, bindparam, select
from sqlalchemy.orm import Session

from trainprobe_server.store.models import Chunk, Series
from trainprobe_server.store.series import blocks, pending
from trainprobe_server.store.series.blocks import Block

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
    """One attempt's rows of a series, read lazily in numbered blocks of at most `CHUNK_ROWS`."""

    def __init__(self, session: Session, series: Series, tail: Block | None = None) -> None:
        self.series, self._session = series, session
        self._tail = blocks.join([tail], series.columns) if tail else {}
        self._stored = -(-series.length // CHUNK_ROWS)
        self.length = series.length + blocks.length(self._tail)
        self.numbers = range(self._stored + -(-blocks.length(self._tail) // CHUNK_ROWS))
        #: The min and max step since the attempt's last restart. `steps` covers the whole attempt.
        self.latest_steps = blocks.step_range(self._tail, series.least_step, series.greatest_step)
        lows, highs = zip(self.latest_steps, *(each[2:4] for each in series.stretches), strict=True)
        self.steps = min(lows), max(highs)

    @property
    def next_step(self) -> float:
        """The step after the last one that was not abandoned."""
        ends = (self.latest_steps[1], *(each[3] for each in reversed(self.series.stretches)))
        end = next(filter(math.isfinite, ends), -math.inf) + 1
        return min([end, *(step for stop, step in self.series.abandoned if stop is None)])

    def blocks(self, numbers: Sequence[int] | None = None) -> Iterator[Block]:
        return self._load(self.numbers if numbers is None else numbers, outlines=False)

    def outlines(self, numbers: Sequence[int] | None = None) -> Iterator[Block]:
        """Yield each block's outline: its first and last row, and the rows with its extremes."""
        return self._load(self.numbers if numbers is None else numbers, outlines=True)

    def without_abandoned(self) -> "Part":
        """Return this part without the rows that a resume abandoned. `length` still counts them."""
        return (
            _PartWithoutAbandoned(self._session, self.series, self._tail)
            if self.series.abandoned
            else self
        )

    def read(self, start: int, stop: int) -> Block:
        """Return the rows from `start` up to `stop`, which must all be in chunks."""
        first, last = start // CHUNK_ROWS, (stop - 1) // CHUNK_ROWS
        joined = blocks.join(list(self.blocks(range(first, last + 1))), self.series.columns)
        return blocks.pick(joined, slice(start - first * CHUNK_ROWS, stop - first * CHUNK_ROWS))

    def _load(self, numbers: Sequence[int], *, outlines: bool) -> Iterator[Block]:
        stored = (number for number in numbers if number < self._stored)
        while batch := list(itertools.islice(stored, 500 if outlines else 50)):
            wanted = {"series": self.series.id, "numbers": batch}
            found = self._session.connection().scalars(_OUTLINES if outlines else _DATA, wanted)
            yield from map(blocks.decode, found.all())
        for start in ((n - self._stored) * CHUNK_ROWS for n in numbers if n >= self._stored):
            block = blocks.pick(self._tail, slice(start, start + CHUNK_ROWS))
            yield blocks.thin(block, 1) if outlines else block


class _PartWithoutAbandoned(Part):
    def _load(self, numbers: Sequence[int], *, outlines: bool) -> Iterator[Block]:
        earliest = min(step for _, step in self.series.abandoned)
        for number, block in zip(numbers, super()._load(numbers, outlines=outlines), strict=True):
            if blocks.step_range(block)[1] < earliest:
                yield block
            elif outlines:
                yield blocks.thin(next(self._load([number], outlines=False)), 1)
            else:
                yield blocks.pick(block, self._is_kept(number, block))

    def _is_kept(self, number: int, block: Block) -> Any:
        stored = min(number * CHUNK_ROWS, self.series.length)
        first = stored + max(0, number - self._stored) * CHUNK_ROWS
        rows = np.arange(first, first + blocks.length(block))
        cuts = self.series.abandoned
        gone = [(rows < (stop or math.inf)) & (block["step"] >= step) for stop, step in cuts]
        return ~np.array(gone).any(axis=0)


def parts_of(session: Session, run_id: str, *conditions: ColumnElement[bool]) -> list[Part]:
    query = select(Series).where(Series.run_id == run_id, *conditions)
    found = session.scalars(query.order_by(Series.attempt, Series.id)).all()
    tails = pending.by_series(pending.load(session, run_id))
    parts = (Part(session, series, tails.get(series.id)) for series in found)
    return [part for part in parts if part.length]
