"""The trade-off between steps and examples (McCandlish et al. 2018).

To reach a given loss, batches of size B need 1 + B / critical times the minimum number of examples.
"""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trainprobe.probes.noise_scale.estimate import examples_needed
from trainprobe.reporting.events import Confidence
from trainprobe.trials.timing import StepTime

_GROWTH_ERROR = 0.2
# In doublings: the error when two estimates agree, and the disagreement to assume for just one.
_MIN_ERROR, _LONE_DISAGREEMENT = 0.5, 3.0
# One rare, huge gradient can distort the noise scale, so it is clamped to within this factor of the
# first estimate.
_MAX_DISAGREEMENT = 8
# A fit may lie at most this factor outside the sizes that were tried.
_REACH = 4


@dataclass(frozen=True)
class CriticalSize:
    size: float
    low: float
    high: float
    #: The size is assumed to grow as the run's length to this power.
    growth: float

    @property
    def confidence(self) -> Confidence:
        factor = self.high / self.size
        return "high" if factor <= 2 else "medium" if factor <= 3 else "low"


def doublings_lost(score: float, on_half: float, on_all: float) -> float:
    """Convert a score to the doublings of data by which it is behind the small batch.

    The small batch's score on all examples gives 0, and its score on half gives 1. Early in
    training, each further halving costs about twice as much loss as the one before.

    >>> [doublings_lost(score, on_half=3.0, on_all=2.0) for score in (2.0, 3.0, 5.0)]
    [0.0, 1.0, 2.0]
    """
    gaps = (score - on_all) / (on_half - on_all)
    return min(3.0, math.log2(1 + max(-0.3, gaps)))


def fit_critical(small: int, lost: Mapping[int, float]) -> float:
    """Return the critical size that best explains the doublings that each size lost to `small`.

    Sizes that lost about one doubling weigh most, since only their scores lie near the two that
    were measured.

    >>> round(fit_critical(10, {120: 1.0}), -1)
    100.0
    """
    sizes, observed = np.array(list(lost)), np.array(list(lost.values()))
    candidates = np.geomspace(small / _REACH, sizes.max() * _REACH, 400)[:, None]
    expected = np.log2((candidates + sizes) / (candidates + small))
    errors = ((expected - observed) ** 2 / (0.25 + (observed - 1) ** 2)).sum(axis=1)
    return float(candidates[errors.argmin(), 0])


def growth_power(steps: float) -> float:
    """Return the power of the run's length by which the critical size grows.

    `steps` is the run's length at the critical size. A longer run spends about half of its extra
    doublings on larger batches, and half on more steps. A run with few steps spends more on steps.
    The constants are fitted to sweeps.

    >>> [round(growth_power(steps), 2) for steps in (5, 45, 90, 10_000)]
    [0.25, 0.42, 0.5, 0.6]
    """
    return min(0.6, max(0.25, 0.5 + 0.08 * math.log2(steps / 90)))


def extrapolate(estimates: list[float], examples: int, longer: float) -> CriticalSize:
    """Extrapolate the critical size from a run on `examples` to one `longer` times as long.

    The most direct of the `estimates` comes first.

    >>> round(extrapolate([50, 200], examples=9000, longer=16).size)
    400
    """
    low, high = estimates[0] / _MAX_DISAGREEMENT, estimates[0] * _MAX_DISAGREEMENT
    short = statistics.geometric_mean(min(high, max(low, e)) for e in estimates)
    growth = growth_power(examples / short)
    size = short * longer**growth
    disagreement = math.log2(max(estimates) / min(estimates))
    if len(estimates) == 1:
        disagreement = _LONE_DISAGREEMENT
    error = math.hypot(_MIN_ERROR, disagreement / 2, _GROWTH_ERROR * math.log2(longer))
    return CriticalSize(size, size / 2**error, size * 2**error, growth)


def fastest_size(critical: float, step_time: StepTime) -> float:
    """Return the size that minimises (1 + B / critical) (a + c B) / B: sqrt(critical a / c).

    >>> fastest_size(400, StepTime(overhead=100, per_example=1))
    200.0
    """
    return (
        math.sqrt(critical * step_time.overhead / step_time.per_example)
        if step_time.per_example
        else math.inf
    )


def run_seconds(size: float, critical: float, step_time: StepTime) -> float:
    """Return the run's time at this size, divided by the minimum number of examples."""
    return examples_needed(size, critical) * step_time.at(size) / size
