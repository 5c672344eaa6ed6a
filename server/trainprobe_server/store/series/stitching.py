"""One series from the segments that wrote to it."""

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

# Rows wait until no segment can bring a lower step. Steps that never rise must not pile up.
_MOST_WAITING_ROWS = 50_000


class Stitched:
    """Where a resumed run repeats a step, its point replaces the earlier one.

    Segments that ran side by side repeat nothing, and nor does one that counted its own steps.
    """

    def __init__(self, parts: Sequence[Part], segments: Mapping[int, Attempt]) -> None:
        def segment(part: Part) -> Attempt:
            return segments[part.series.attempt]

        ordered = sorted(parts, key=lambda part: timeline.position(segment(part)))
        self.columns: dict[str, str] = {}
        for part in ordered:
            self.columns |= part.series.columns
        # Numbers and text cannot share a column. An export has what is left out here.
        self.parts = [p for p in ordered if p.series.columns.items() <= self.columns.items()]
        self.length = sum(part.length for part in self.parts)
        self._segments = list(map(segment, self.parts))

    def blocks(self) -> Iterator[Block]:
        """Every row, a block at a time."""
        return self.merge([part.blocks() for part in self.parts])

    def merge(self, streams: Sequence[Iterator[Block]]) -> Iterator[Block]:
        """From some blocks of each part, in order. A block may lack some of the columns."""
        if len(streams) == 1 or self.columns.get("step") != "number":
            yield from itertools.chain(*streams)
            return
        # By part: the step that it has been read up to, and its rows that are not yet given out.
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
        """Whether a part has steps in the range that still stands of one that it follows."""
        return any(
            self._replaces(later, earlier) and new.steps[0] < old.next_step
            for (earlier, old), (later, new) in itertools.combinations(enumerate(self.parts), 2)
        )

    def _replaces(self, later: int, earlier: int) -> bool:
        has_own_steps = self.parts[later].series.step_offset is None
        return has_own_steps and timeline.follows(self._segments[later], self._segments[earlier])


def _take_below(waiting: dict[int, Block], step: float) -> dict[int, Block]:
    """Remove each part's rows up to the first that reaches this step."""
    taken = {}
    for index, block in list(waiting.items()):
        reaching = block["step"] >= step
        if not reaching.any() or len(reaching) > _MOST_WAITING_ROWS:
            taken[index] = waiting.pop(index)
        elif cut := int(reaching.argmax()):
            taken[index] = blocks.pick(block, slice(cut))
            waiting[index] = blocks.pick(block, slice(cut, None))
    return taken


def shown_attempts(run: Run) -> range:
    """A queued probe's report is its latest attempt's. Any other run's is that of them all."""
    return range(1 if run.carries_on else run.attempt, run.attempt + 1)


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
    return by_name(parts if with_abandoned else [part.standing() for part in parts], segments)


def by_name(parts: Sequence[Part], segments: Mapping[int, Attempt]) -> dict[str, Stitched]:
    named: dict[str, list[Part]] = {}
    for part in parts:
        named.setdefault(part.series.name, []).append(part)
    return {name: Stitched(each, segments) for name, each in named.items()}
