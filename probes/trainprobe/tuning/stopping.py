"""The median rule for stopping a command's trial early. A lower score is better."""

import statistics
from collections.abc import Sequence

from trainprobe.tuning.trial import Trial

_MIN_PEERS = 3
# A trial gets this share of a run before it is judged.
_GRACE = 1 / 4


def share_if_behind(step: float, best_so_far: float, trials: Sequence[Trial]) -> float | None:
    """Return the share of the run that a trial has done if it should stop, and otherwise `None`.

    It should stop if its best score is worse than the finished trials' median at this step.
    """
    curves = [t.outcome.curve for t in trials if t.outcome and t.state == "complete"]
    peers = [max(seen)[1] for curve in curves if (seen := [p for p in curve if p[0] <= step])]
    if len(peers) < _MIN_PEERS:
        return None
    length = statistics.median(curve[-1][0] for curve in curves if curve)
    is_due = _GRACE * length <= step < length
    return step / length if is_due and best_so_far > statistics.median(peers) else None
