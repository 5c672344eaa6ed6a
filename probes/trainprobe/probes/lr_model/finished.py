"""Use the user's finished runs as evidence about the best learning rate."""

import itertools
import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

# Runs that differ only in their seed differ by about this fraction of the loss.
_NOISE = 0.01
# However wide the gap, one of the two runs may have been edited or unlucky.
_MAX_LOG_ODDS = 8.0


class Ordering(NamedTuple):
    """The log2 of two learning rates, and the log odds that a repeat would rank them alike."""

    better: float
    worse: float
    log_odds: float


def orderings(runs: Iterable[tuple[float, float]]) -> list[Ordering]:
    """Rank each pair of neighbouring learning rates whose final losses clearly differ.

    `runs` are pairs of a learning rate and a final loss.

    >>> [tuple(each) for each in orderings([(0.25, 102), (1, 100), (2, 100.1), (4, math.inf)])]
    [(0.0, -2.0, 2.0), (1.0, 2.0, 8.0)]
    """
    by_power = itertools.groupby(sorted(runs), key=lambda run: round(math.log2(run[0]), 2))
    means = [(statistics.fmean(loss for _, loss in same), power) for power, same in by_power]
    return [
        Ordering(better, worse, min(gap, _MAX_LOG_ODDS))
        for (low, better), (high, worse) in map(sorted, itertools.pairwise(means))
        if (gap := (high - low) / (_NOISE * abs(low or 1))) > 1
    ]
