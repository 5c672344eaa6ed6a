"""The noise scale and its interval, from two numbers for each batch.

For K batches of size b, with m the mean of their squared gradient norms and M the squared norm of
their mean, |G|^2 = (K M - m) / (K - 1) and tr(Sigma) = b K (m - M) / (K - 1). The sums here give
exactly those, but one batch at a time, and for batches of unequal size too.
"""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

#: Fewer batches than this are too few to estimate an interval.
MIN_BATCHES = 12
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """`scale` is `None`, and `high` infinite, while |G|^2 is indistinguishable from zero."""

    scale: float | None
    low: float
    high: float

    def is_within(self, tolerance: float) -> bool:
        return self.scale is not None and self.high - self.low <= 2 * tolerance * self.scale


@dataclass
class NoiseSums:
    """Running sums over batches, from which tr(Sigma) and |G|^2 are estimated.

    >>> sums = NoiseSums()  # the gradients 1 and 3, each from 10 examples
    >>> sums.add(10, distance=1, overlap=0, mean_square=0)
    >>> sums.add(10, distance=4, overlap=3, mean_square=1)
    >>> sums.signal, sums.noise
    (3.0, 20.0)
    """

    examples: int = 0
    _square_of_mean: float = 0.0
    _scatter: float = 0.0
    # For each batch but the first: an estimate of tr(Sigma), one of |G|^2, and the latter's weight.
    _terms: list[tuple[float, float, float]] = field(default_factory=list)

    def add(self, count: int, distance: float, overlap: float, mean_square: float) -> None:
        """Add a batch of `count` examples.

        With g its gradient and u the mean of the earlier ones, `distance` is |g - u|^2, `overlap`
        is g.u, and `mean_square` is |u|^2.
        """
        if not count:
            return
        before, self.examples = self.examples, self.examples + count
        share = count / self.examples
        self._square_of_mean = (
            mean_square + 2 * share * (overlap - mean_square) + share**2 * distance
        )
        if before:
            self._terms.append((before * share * distance, overlap, before * count))
            self._scatter += self._terms[-1][0]

    @property
    def noise(self) -> float:
        """tr(Sigma), the variance of one example's gradient, summed over the weights."""
        return self._scatter / max(1, len(self._terms))

    @property
    def signal(self) -> float:
        """|G|^2. It is unbiased, so it can be negative."""
        return self._square_of_mean - self.noise / max(1, self.examples)

    def estimate(self) -> Estimate:
        """Return the scale with Fieller's 95% interval: all B where noise - B * signal may be 0."""
        if len(self._terms) + 1 < MIN_BATCHES:
            return Estimate(None, 0.0, math.inf)
        unit = max(self.noise, abs(self.signal))  # so that no square overflows
        if not 0 < unit < math.inf:
            return Estimate(None, 0.0, math.inf)
        noise, signal = self.noise / unit, self.signal / unit
        noises, overlaps, weights = np.array(self._terms).T
        # Each batch pairs with the later ones as well as the earlier, hence the 2. Early overlaps
        # are with a mean of few batches, and would overstate the scatter at equal weight.
        scatter = np.cov([noises / unit, 2 * overlaps / unit], aweights=weights**2)
        freedom = (weights**2).sum() ** 2 / (weights**4).sum() - 1
        spread = _student(freedom) ** 2 * scatter / len(self._terms)
        a, b, c = signal**2 - spread[1, 1], noise * signal - spread[0, 1], noise**2 - spread[0, 0]
        root = math.sqrt(max(0.0, b * b - a * c))
        low = float(c / (b + root)) if c > 0 and b + root > 0 else 0.0
        if a <= 0 or signal <= 0:
            return Estimate(None, low, math.inf)
        return Estimate(noise / signal, low, float((b + root) / a))


@dataclass
class RunningScale:
    """Exponential moving averages of the noise and the signal, with bias correction."""

    decay: float = 0.8
    _noise: float = 0.0
    _signal: float = 0.0
    _weight: float = 0.0

    @property
    def noise(self) -> float:
        return self._noise / self._weight

    @property
    def signal(self) -> float:
        return self._signal / self._weight

    def add(self, sums: NoiseSums) -> float:
        """Add a sample, and return the noise scale so far, or NaN if the signal is not positive."""
        self._noise += (1 - self.decay) * (sums.noise - self._noise)
        self._signal += (1 - self.decay) * (sums.signal - self._signal)
        self._weight += (1 - self.decay) * (1 - self._weight)
        return self._noise / self._signal if self._signal > 0 else math.nan


def _student(freedom: float) -> float:
    """Return the 97.5% quantile of Student's t, from its series in 1 / freedom.

    >>> round(_student(10), 2)
    2.23
    """
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return _Z + first / max(1, freedom) + second / max(1, freedom) ** 2


def steps_needed(size: float, critical: float) -> float:
    """Return the steps to reach a given loss, as a multiple of the minimum for any size."""
    return 1 + critical / size


def examples_needed(size: float, critical: float) -> float:
    """Return the examples to reach a given loss, as a multiple of the minimum for any size."""
    return 1 + size / critical
