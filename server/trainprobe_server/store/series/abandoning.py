"""Finding the points that a run abandoned when it resumed from an earlier step.

The result is stored with each series, so that its curve and its summary agree.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_server.store.models import Attempt, Run, Series
from trainprobe_server.store.series import timeline
from trainprobe_server.store.series.series import Part


class _Stretch(NamedTuple):
    """The rows of a series that one process logged."""

    series: Series
    #: The index just past its last row, or `None` if more rows may come.
    stop: int | None
    length: int
    low: float
    high: float
    #: Whether it logged explicit steps. Relative steps continue the run, and abandon nothing.
    has_absolute_steps: bool


#: One process's stretches, by the name of the series.
_Logged = Mapping[str, _Stretch]


def may_have_resumed(session: Session, run: Run) -> bool:
    return run.attempt > 1 or bool(
        session.scalar(select(Attempt.restarts).filter_by(run_id=run.id))
    )


def mark(parts: list[Part], segments: Mapping[int, Attempt]) -> set[str]:
    """Update each series' `abandoned`, and return the names of those that changed."""
    processes: defaultdict[tuple[int, int], dict[str, _Stretch]] = defaultdict(dict)
    for part in parts:
        for restart, stretch in _stretches(part, segments[part.series.attempt]):
            processes[part.series.attempt, restart][part.series.name] = stretch
    cuts: defaultdict[int, list[list[float | None]]] = defaultdict(list)
    for (number, restart), earlier in processes.items():
        segment = segments[number]
        found = [
            _abandoned_from(earlier, later)
            for (other, other_restart), later in processes.items()
            if timeline.follows(segments[other], segment)
            or (other == number and other_restart > restart)
        ]
        purged = [
            each.purge_step
            for each in segments.values()
            if each.purge_step is not None and timeline.position(each) > timeline.position(segment)
        ]
        for name, stretch in earlier.items():
            step = min([math.inf, *purged, *(each[name] for each in found if name in each)])
            if step <= stretch.high:
                cuts[stretch.series.id].append([stretch.stop, step])
    changed = set()
    for series in (part.series for part in parts):
        if series.abandoned != cuts[series.id]:
            series.abandoned = cuts[series.id]
            changed.add(series.name)
    return changed


def note_restart(session: Session, segment: Attempt) -> None:
    """Record that a new process took over the attempt. The caller has compacted the points."""
    query = select(Series).filter_by(run_id=segment.run_id, attempt=segment.number)
    for series in session.scalars(query):
        if series.least_step is not None:
            ended = [segment.restarts, series.length, series.least_step, series.greatest_step]
            series.stretches = [*series.stretches, [*ended, series.step_offset is None]]
        series.least_step = series.greatest_step = series.step_offset = None
    segment.restarts, segment.first_step = segment.restarts + 1, None
    session.flush()


def _stretches(part: Part, segment: Attempt) -> Iterator[tuple[int, _Stretch]]:
    series, start = part.series, 0
    for restart, stop, low, high, has_absolute_steps in series.stretches:
        yield restart, _Stretch(series, stop, stop - start, low, high, has_absolute_steps)
        start = stop
    (low, high), has_absolute_steps = part.latest_steps, series.step_offset is None
    if low <= high:
        yield (
            segment.restarts,
            _Stretch(series, None, part.length - start, low, high, has_absolute_steps),
        )


def _abandoned_from(earlier: _Logged, later: _Logged) -> dict[str, float]:
    """Return, for each series, the first step of `earlier` that `later` abandoned.

    A single point is taken for an evaluation, not a resume, unless it is on the training curve (the
    longest series). Even there a point at step 0 does not count, since that is where a point with
    no step goes.
    """
    relogged = {
        name: each for name, each in later.items() if name in earlier and each.has_absolute_steps
    }
    cuts = {name: each.low for name, each in relogged.items() if each.low < each.high}
    metrics = {name: each for name, each in earlier.items() if not each.series.stage}
    max_length = max((each.length for each in metrics.values()), default=0)
    longest = [name for name, each in metrics.items() if each.length == max_length]
    if not longest or not all(name in relogged and relogged[name].high for name in longest):
        return cuts
    cuts |= {name: relogged[name].low for name in longest}
    curve, step = earlier[longest[0]], cuts[longest[0]]
    if step <= curve.high:
        # A metric that reaches well past the training curve counts something else, such as tokens.
        reach = curve.high + (curve.high - curve.low) / max(1, curve.length - 1)
        for name in (name for name, each in metrics.items() if each.high <= reach):
            # A point at exactly that step was measured on the checkpoint, so it is kept.
            cuts[name] = min(cuts.get(name, math.inf), math.nextafter(step, math.inf))
    return cuts
