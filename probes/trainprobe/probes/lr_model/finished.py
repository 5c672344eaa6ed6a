"""Whole runs that the user has trained already, as evidence of the best learning rate."""

import itertools
import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

# Runs with other seeds differ by about this share of the loss anyway.
_NOISE = 0.01
# However wide the gap, one of the two runs may have been edited or unlucky.
_MOST_LOG_ODDS = 8.0


class Ordering(NamedTuple):
    """Two rates as powers of two, and the log of the odds that they would rank so again."""

    better: float
    worse: float
    log_odds: float


def orderings(runs: Iterable[tuple[float, float]]) -> list[Ordering]:
    """Of neighbouring rates that ended plainly apart. `runs` are pairs of a rate and a final loss.

    >>> [tuple(each) for each in orderings([(0.25, 102), (1, 100), (2, 100.1), (4, math.inf)])]
    [(0.0, -2.0, 2.0), (1.0, 2.0, 8.0)]
    """
    by_rate = itertools.groupby(sorted(runs), key=lambda run: round(math.log2(run[0]), 2))
    means = [(statistics.fmean(loss for _, loss in same), power) for power, same in by_rate]
    return [
        Ordering(better, worse, min(gap, _MOST_LOG_ODDS))
        for (low, better), (high, worse) in map(sorted, itertools.pairwise(means))
        if (gap := (high - low) / (_NOISE * abs(low or 1))) > 1
    ]
