"""A distribution over the real run's best rate, and the answers that follow from it."""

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
from trainprobe.probes.lr_model.model import RateModel, Regression, weighted_sum

Floats = NDArray[np.float64]
DEGREES_OF_FREEDOM = 4
#: No answer comes nearer than this many doublings to a rate that ruined a trial.
MARGIN = 1.5
_GRID = np.arange(-12, 12.01, 1 / 8)
# A blind guess lies anywhere in a thousandfold range. With a third of users' rates informed, half
# are within 2x of the best. The corpus cannot measure this: its own rates are drawn blind.
_INFORMED, _PLAUSIBLE_DOUBLINGS = 1 / 3, 10
# The corpus's trials are 2^3 to 2^10 times shorter than their runs.
_NEAREST, _FARTHEST = 3, 10
# Between published sweeps of language models, the slope of log rate on log length varies this much.
_SLOPE_SPREAD = 0.2


def lost_share(distance: Floats, width: Floats | float, skew: Floats | float) -> Floats:
    """The share of a run's gain that a rate loses, this many doublings above the best.

    It is a parabola near the best, and further off, steeper above than below.
    """
    bent = np.minimum(skew * distance, 50)
    return np.asarray(-np.expm1(-2 * (np.expm1(bent) - bent) / np.square(skew * width)))


def log_density(distance: Floats, spread: Floats | float) -> Floats:
    """Student's t, up to a constant."""
    tail = np.log1p(np.square(distance / spread) / DEGREES_OF_FREEDOM)
    return np.asarray(-np.log(spread) - tail * (DEGREES_OF_FREEDOM + 1) / 2)


def _log_density_of_own(distance: Floats) -> Floats:
    """A user's rate is either informed, and then good to about a doubling, or says nothing."""
    near = np.exp(-np.square(distance) / 2) / math.sqrt(2 * math.pi)
    return np.asarray(np.log(_INFORMED * near + (1 - _INFORMED) / _PLAUSIBLE_DOUBLINGS))


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """All rates are powers of two."""

    model: RateModel
    location: float
    spread: float
    #: The valley's width and skew.
    shape: tuple[float, float]
    #: The highest rate that is safe to advise.
    ceiling: float = math.inf
    #: The workload's own rate, if it is to count as evidence.
    prior: float | None = None
    orderings: Sequence[Ordering] = ()

    @classmethod
    def of(
        cls, model: RateModel, regression: Regression, facts: RunFacts, reading: Reading
    ) -> Self:
        known = features(facts, reading)
        # A trial as long as the run needs no shift.
        shift = weighted_sum(regression.shift, known) * min(1, known["longer"] / _NEAREST)
        unknown = _SLOPE_SPREAD * max(0, known["longer"] - _FARTHEST)
        logarithms = model.valley.log_width, model.valley.log_skew
        width, skew = (math.exp(weighted_sum(each, known)) for each in logarithms)
        return cls(
            shape=(width, skew),
            model=model,
            location=reading.centre + shift,
            spread=math.hypot(math.exp(weighted_sum(regression.log_spread, known)), unknown),
            ceiling=reading.ruinous - MARGIN + min(0, known["gain"]),
        )

    def given_own(self, lr: float) -> Self:
        return replace(self, prior=math.log2(lr)) if lr else self

    def given_runs(self, orderings: Sequence[Ordering], shift: float = 0) -> Self:
        """`shift` carries their rates to this run's schedule. A rate that has won is safe."""
        moved = [Ordering(better + shift, worse + shift, odds) for better, worse, odds in orderings]
        won = (each.better for each in moved if each.better > each.worse)
        return replace(self, orderings=moved, ceiling=max([self.ceiling, *won]))

    @cached_property
    def powers(self) -> Floats:
        return self.location + _GRID

    @cached_property
    def chances(self) -> Floats:
        """Of each of `powers` being the best."""
        density = log_density(_GRID, self.spread)
        if self.prior is not None:
            density += _log_density_of_own(self.powers - self.prior)
        for better, worse, log_odds in self.orderings:
            density += log_odds * (self._lost(better) < self._lost(worse))
        weights = np.exp(density - density.max())
        return np.asarray(weights / weights.sum())

    @cached_property
    def expected_losses(self) -> Floats:
        """At each of `powers`, as shares of the run's gain."""
        return self._lost(self.powers[:, None]) @ self.chances

    @cached_property
    def answer(self) -> float:
        """The safe rate of least expected loss. Too high costs more, so it leans low."""
        return min(float(self.powers[self.expected_losses.argmin()]), self.ceiling)

    def interval(self, mass: float) -> tuple[float, float]:
        tail = (1 - mass) / 2
        low, high = np.interp([tail, 1 - tail], self.chances.cumsum(), self.powers)
        return float(low), float(high)

    def chance_of_hit(self, power: float) -> float:
        """That it is within 2x of a best rate."""
        return self.model.calibration.chance(self.mass_near(power))

    def mass_near(self, power: float) -> float:
        below = np.interp([power - 1, power + 1], self.powers, self.chances.cumsum())
        return float(below[1] - below[0])

    def regret(self, power: float) -> float:
        """The share by which a run at this rate is expected to end above one at the best."""
        return float(self.model.valley.gain_scale * self._lost(power) @ self.chances)

    def against(self, power: float, other: float, lead: float = 0) -> tuple[float, float]:
        """The chance that `power` ends at the lower loss, and the share by which `other` is
        expected to end above it. `lead` is that share if both rates were the best."""
        gains = lead + self.model.valley.gain_scale * (self._lost(other) - self._lost(power))
        return float(self.chances[gains > 0].sum()), float(gains @ self.chances)

    def _lost(self, power: Floats | float) -> Floats:
        return lost_share(power - self.powers, *self.shape)
