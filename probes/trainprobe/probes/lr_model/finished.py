"""Whole runs that the user has trained already, as evidence of where the best learning rate lies."""

import itertools
import math
import statistics
from collections.abc import Iterable

# Runs with other seeds differ by about this share of the loss anyway.
_LEAST_GAIN = 0.01


def orderings(runs: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of neighbouring rates that ended plainly apart: the better and the worse, as powers of two.
    `runs` are pairs of a peak rate and a final loss.

    >>> orderings([(0.25, 2.0), (1, 1.0), (2, 1.001), (4, math.inf)])
    [(0.0, -2.0), (1.0, 2.0)]
    """
    by_rate = itertools.groupby(sorted(runs), key=lambda run: round(math.log2(run[0]), 2))
    means = [(statistics.fmean(loss for _, loss in same), power) for power, same in by_rate]
    pairs = map(sorted, itertools.pairwise(means))
    return [
        (better, worse)
        for (low, better), (high, worse) in pairs
        if high - low > _LEAST_GAIN * abs(low)
    ]
