"""The trade-off between steps and examples (McCandlish et al. 2018), and what follows from it.

To reach a given loss, batches of B need 1 + B / critical times the fewest examples.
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
# In doublings: the error of two estimates that agree, and the disagreement assumed for a lone one.
_LEAST_ERROR, _LONE_DISAGREEMENT = 0.5, 3.0
# One rare, huge gradient can throw the noise scale anywhere, so its say is bounded.
_MOST_DISSENT = 8
# How far beyond the sizes that were tried a fit may land.
_REACH = 4


@dataclass(frozen=True)
class Critical:
    size: float
    low: float
    high: float
    #: The power of the run's length that it was taken to grow as.
    growth: float

    @property
    def confidence(self) -> Confidence:
        factor = self.high / self.size
        return "high" if factor <= 2 else "medium" if factor <= 3 else "low"


def doublings_lost(score: float, on_half: float, on_all: float) -> float:
    """A score as halvings of the data: 0 for the small batch's own, 1 for its score on half.

    Early in training, each further halving costs about twice the loss that the one before did.

    >>> [doublings_lost(score, on_half=3.0, on_all=2.0) for score in (2.0, 3.0, 5.0)]
    [0.0, 1.0, 2.0]
    """
    gaps = (score - on_all) / (on_half - on_all)
    return min(3.0, math.log2(1 + max(-0.3, gaps)))


def fit_critical(small: int, lost: Mapping[int, float]) -> float:
    """The critical size that best explains the doublings that each size lost against `small`.

    Sizes that lost about one count most: only there is the score read between two measured ones.

    >>> round(fit_critical(10, {120: 1.0}), -1)
    100.0
    """
    sizes, seen = np.array(list(lost)), np.array(list(lost.values()))
    candidates = np.geomspace(small / _REACH, sizes.max() * _REACH, 400)[:, None]
    expected = np.log2((candidates + sizes) / (candidates + small))
    errors = ((expected - seen) ** 2 / (0.25 + (seen - 1) ** 2)).sum(axis=1)
    return float(candidates[errors.argmin(), 0])


def growth_power(steps: float) -> float:
    """How fast the critical size grows with length, from a run that takes `steps` at that size.

    A longer run's examples go partly into larger batches and partly into more steps: about half
    each. A run that is short of steps puts more into those. The constants are fitted to sweeps.

    >>> [round(growth_power(steps), 2) for steps in (5, 45, 90, 10_000)]
    [0.25, 0.42, 0.5, 0.6]
    """
    return min(0.6, max(0.25, 0.5 + 0.08 * math.log2(steps / 90)))


def extrapolate(estimates: list[float], examples: int, longer: float) -> Critical:
    """From estimates for a run on `examples`, the most direct first, to one `longer` times as long.

    >>> round(extrapolate([50, 200], examples=9000, longer=16).size)
    400
    """
    least, most = estimates[0] / _MOST_DISSENT, estimates[0] * _MOST_DISSENT
    short = statistics.geometric_mean(min(most, max(least, e)) for e in estimates)
    growth = growth_power(examples / short)
    size = short * longer**growth
    disagreement = math.log2(max(estimates) / min(estimates))
    if len(estimates) == 1:
        disagreement = _LONE_DISAGREEMENT
    error = math.hypot(_LEAST_ERROR, disagreement / 2, _GROWTH_ERROR * math.log2(longer))
    return Critical(size, size / 2**error, size * 2**error, growth)


def soonest(critical: float, line: StepTime) -> float:
    """The size that minimises (1 + B / critical) (a + c B) / B, which is sqrt(critical a / c).

    >>> soonest(400, StepTime(overhead=100, per_example=1))
    200.0
    """
    return math.sqrt(critical * line.overhead / line.per_example) if line.per_example else math.inf


def run_seconds(size: float, critical: float, line: StepTime) -> float:
    """For each of the fewest examples that would do."""
    return examples_needed(size, critical) * line.at(size) / size
