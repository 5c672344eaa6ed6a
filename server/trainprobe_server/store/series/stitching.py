"""Joining the parts that a run's segments logged into one series."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from trainprobe_server.store.models import Attempt, Run, Series
from trainprobe_server.store.series import blocks, series, timeline
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.series.series import Part

# Rows are buffered until no segment can have a lower step. This caps that if steps never rise.
_MAX_WAITING_ROWS = 50_000


class Stitched:
    """A series across segments. Where a resumed run repeats a step, the later point wins.

    Nothing is replaced between segments that ran at the same time, or by a segment whose steps are
    relative.
    """

    def __init__(self, parts: Sequence[Part], segments: Mapping[int, Attempt]) -> None:
        def segment(part: Part) -> Attempt:
            return segments[part.series.attempt]

        ordered = sorted(parts, key=lambda part: timeline.position(segment(part)))
        self.columns: dict[str, str] = {}
        for part in ordered:
            self.columns |= part.series.columns
        # Skip a part whose column has another kind than in later parts. An export still has it.
        self.parts = [p for p in ordered if p.series.columns.items() <= self.columns.items()]
        self.length = sum(part.length for part in self.parts)
        self._segments = list(map(segment, self.parts))

    def blocks(self) -> Iterator[Block]:
        """Yield every row, a block at a time."""
        return self.merge([part.blocks() for part in self.parts])

    def merge(self, streams: Sequence[Iterator[Block]]) -> Iterator[Block]:
        """Merge the parts' streams of blocks in order of step. A block may lack some columns."""
        if len(streams) == 1 or self.columns.get("step") != "number":
            yield from itertools.chain(*streams)
            return
        # For each part: the step that it has been read up to, and its rows not yet yielded.
        reached = {index: part.steps[0] for index, part in enumerate(self.parts)}
        waiting: dict[int, Block] = {}
        while reached:
            index = min(reached, key=reached.__getitem__)
            if (block := next(streams[index], None)) is None:
                del reached[index]
            elif blocks.length(block):
                waiting[index] = blocks.join([waiting.get(index, {}), block], self.columns)
                reached[index] = waiting[index]["step"][-1]
            if ready := _take_below(waiting, min(reached.values(), default=math.nan)):
                yield self._without_repeats(ready)

    def _without_repeats(self, ready: dict[int, Block]) -> Block:
        if len(ready) == 1:
            return next(iter(ready.values()))
        kept = []
        for index, block in sorted(ready.items()):
            for other, later in ready.items():
                if self._replaces(other, index):
                    block = blocks.pick(block, ~np.isin(block["step"], later["step"]))
            kept.append(block)
        joined = blocks.join(kept, self.columns)
        return blocks.pick(joined, np.argsort(joined["step"], kind="stable"))

    def may_replace(self) -> bool:
        """Return whether a part may repeat steps that an earlier part still shows."""
        return any(
            self._replaces(later, earlier) and new.steps[0] < old.next_step
            for (earlier, old), (later, new) in itertools.combinations(enumerate(self.parts), 2)
        )

    def _replaces(self, later: int, earlier: int) -> bool:
        has_absolute_steps = self.parts[later].series.step_offset is None
        return has_absolute_steps and timeline.follows(
            self._segments[later], self._segments[earlier]
        )


def _take_below(waiting: dict[int, Block], step: float) -> dict[int, Block]:
    """Remove and return each part's rows before the first that reaches `step`."""
    taken = {}
    for index, block in list(waiting.items()):
        reaching = block["step"] >= step
        if not reaching.any() or len(reaching) > _MAX_WAITING_ROWS:
            taken[index] = waiting.pop(index)
        elif cut := int(reaching.argmax()):
            taken[index] = blocks.pick(block, slice(cut))
            waiting[index] = blocks.pick(block, slice(cut, None))
    return taken


def shown_attempts(run: Run) -> range:
    """Return the attempts in the run's report: only the latest for a queued probe, else all."""
    return range(1 if run.accumulates_attempts else run.attempt, run.attempt + 1)


def series_of(
    session: Session,
    run: Run,
    attempts: range,
    *conditions: ColumnElement[bool],
    with_abandoned: bool = False,
) -> dict[str, Stitched]:
    segments = {attempt.number: attempt for attempt in Attempt.of_run(session, run.id)}
    among = Series.attempt.between(attempts.start, attempts.stop - 1)
    parts = series.parts_of(session, run.id, among, *conditions)
    return by_name(
        parts if with_abandoned else [part.without_abandoned() for part in parts], segments
    )


def by_name(parts: Sequence[Part], segments: Mapping[int, Attempt]) -> dict[str, Stitched]:
    named: dict[str, list[Part]] = {}
    for part in parts:
        named.setdefault(part.series.name, []).append(part)
    return {name: Stitched(each, segments) for name, each in named.items()}
