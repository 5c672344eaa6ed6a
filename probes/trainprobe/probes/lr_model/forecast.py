"""A probability distribution over the real run's best learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading, features
from trainprobe.probes.lr_model.finished import Ordering
from trainprobe.probes.lr_model.model import LrModel, Regression, weighted_sum

Floats = NDArray[np.float64]
DEGREES_OF_FREEDOM = 4
#: Advice stays at least this many doublings below a learning rate at which a trial diverged.
MARGIN = 1.5
_GRID = np.arange(-12, 12.01, 1 / 8)
# The prior on the user's learning rate: a third of users choose it well, and the rest guess within
# a thousandfold range. Then half are within 2x of the best. This is an assumption, since the
# corpus's baselines are untuned.
_INFORMED_SHARE, _PLAUSIBLE_DOUBLINGS = 1 / 3, 10
# The corpus's trials are 2^3 to 2^10 times shorter than their runs.
_MIN_DOUBLINGS, _MAX_DOUBLINGS = 3, 10
# The slope of log learning rate against log length varies this much between published sweeps of
# language models.
_SLOPE_SPREAD = 0.2


def lost_share(distance: Floats, width: Floats | float, skew: Floats | float) -> Floats:
    """Return the fraction of a run's improvement that is lost `distance` doublings above the best.

    The curve is a parabola near the best learning rate. Further away, it is steeper above than
    below.
    """
    bent = np.minimum(skew * distance, 50)
    return np.asarray(-np.expm1(-2 * (np.expm1(bent) - bent) / np.square(skew * width)))


def log_density(distance: Floats, spread: Floats | float) -> Floats:
    """Return the log density of Student's t, up to a constant."""
    tail = np.log1p(np.square(distance / spread) / DEGREES_OF_FREEDOM)
    return np.asarray(-np.log(spread) - tail * (DEGREES_OF_FREEDOM + 1) / 2)


def _log_density_of_baseline(distance: Floats) -> Floats:
    """The user's learning rate is either within about a doubling of the best, or uninformative."""
    near = np.exp(-np.square(distance) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(np.log(_INFORMED_SHARE * near + (1 - _INFORMED_SHARE) / _PLAUSIBLE_DOUBLINGS))


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The distribution, on a grid. Every learning rate in it is a power, that is, in log2."""

    model: LrModel
    location: float
    spread: float
    #: The valley's width and skew.
    shape: tuple[float, float]
    #: The highest power that is safe to advise.
    ceiling: float = math.inf
    #: The baseline's power, if it counts as evidence.
    prior: float | None = None
    orderings: Sequence[Ordering] = ()

    @classmethod
    def of(cls, model: LrModel, regression: Regression, facts: RunFacts, reading: Reading) -> Self:
        known = features(facts, reading)
        # A trial as long as the run needs no shift.
        shift = weighted_sum(regression.shift, known) * min(1, known["longer"] / _MIN_DOUBLINGS)
        unknown = _SLOPE_SPREAD * max(0, known["longer"] - _MAX_DOUBLINGS)
        logarithms = model.valley.log_width, model.valley.log_skew
        width, skew = (math.exp(weighted_sum(each, known)) for each in logarithms)
        return cls(
            shape=(width, skew),
            model=model,
            location=reading.centre + shift,
            spread=math.hypot(math.exp(weighted_sum(regression.log_spread, known)), unknown),
            ceiling=reading.diverged_power - MARGIN + min(0, known["gain"]),
        )

    def given_baseline(self, lr: float) -> Self:
        """Return the forecast with the baseline's learning rate as evidence."""
        return replace(self, prior=math.log2(lr)) if lr else self

    def given_runs(self, orderings: Sequence[Ordering], shift: float = 0) -> Self:
        """Return the forecast with finished runs as evidence.

        `shift` converts their learning rates to this run's schedule. A learning rate that beat a
        lower one is known to be safe.
        """
        moved = [Ordering(better + shift, worse + shift, odds) for better, worse, odds in orderings]
        won = (each.better for each in moved if each.better > each.worse)
        return replace(self, orderings=moved, ceiling=max([self.ceiling, *won]))

    @cached_property
    def powers(self) -> Floats:
        return self.location + _GRID

    @cached_property
    def chances(self) -> Floats:
        """The probability that each of `powers` is the best."""
        density = log_density(_GRID, self.spread)
        if self.prior is not None:
            density += _log_density_of_baseline(self.powers - self.prior)
        for better, worse, log_odds in self.orderings:
            density += log_odds * (self._lost(better) < self._lost(worse))
        weights = np.exp(density - density.max())
        return np.asarray(weights / weights.sum())

    @cached_property
    def expected_losses(self) -> Floats:
        """The expected `lost_share` at each of `powers`."""
        return self._lost(self.powers[:, None]) @ self.chances

    @cached_property
    def answer(self) -> float:
        """The safe power with the lowest expected loss. It leans low, since too high costs more."""
        return min(float(self.powers[self.expected_losses.argmin()]), self.ceiling)

    def interval(self, mass: float) -> tuple[float, float]:
        """Return the central interval that holds this much of the probability."""
        tail = (1 - mass) / 2
        low, high = np.interp([tail, 1 - tail], self.chances.cumsum(), self.powers)
        return float(low), float(high)

    def chance_of_hit(self, power: float) -> float:
        """Return the calibrated probability that `power` is within 2x of the best."""
        return self.model.calibration.chance(self.mass_near(power))

    def mass_near(self, power: float) -> float:
        below = np.interp([power - 1, power + 1], self.powers, self.chances.cumsum())
        return float(below[1] - below[0])

    def regret(self, power: float) -> float:
        """Return the fraction by which a run at `power` is expected to end above the best."""
        return float(self.model.valley.gain_scale * self._lost(power) @ self.chances)

    def against(self, power: float, other: float, lead: float = 0) -> tuple[float, float]:
        """Return the chance that `power` beats `other`, and the expected relative gap in loss.

        `lead` is the gap that would remain if both were at their best, such as the gain from a
        decay.
        """
        gains = lead + self.model.valley.gain_scale * (self._lost(other) - self._lost(power))
        return float(self.chances[gains > 0].sum()), float(gains @ self.chances)

    def _lost(self, power: Floats | float) -> Floats:
        return lost_share(power - self.powers, *self.shape)
