"""Stopping a command's trial early, by the median rule. Scores are such that less is better."""

import statistics
from collections.abc import Sequence

from trainprobe.tuning.trial import Trial

_FEWEST_PEERS = 3
# A trial gets this share of a run before it is judged.
_GRACE = 1 / 4


def share_if_behind(step: float, best_so_far: float, trials: Sequence[Trial]) -> float | None:
    """The share of a run that it has had, if it is worse than the median finished trial was."""
    curves = [t.outcome.curve for t in trials if t.outcome and t.state == "complete"]
    then = [max(seen)[1] for curve in curves if (seen := [p for p in curve if p[0] <= step])]
    if len(then) < _FEWEST_PEERS:
        return None
    length = statistics.median(curve[-1][0] for curve in curves if curve)
    is_due = _GRACE * length <= step < length
    return step / length if is_due and best_so_far > statistics.median(then) else None
