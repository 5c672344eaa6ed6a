"""Trials of one length at several rates, and the valley that their scores make."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from trainprobe.trials.comparison import is_better
from trainprobe.trials.trial import TrialResult

# A rate that ends this share of the fall above the best has 1/e of its say in the centre.
_SOFTNESS = 0.05


@dataclass(kw_only=True)
class Rung:
    steps: int
    #: The doublings between neighbouring rates.
    stride: int
    #: A trial at the rate 0, scored as the others are.
    untrained: TrialResult
    #: By the rate's power of two.
    trials: dict[int, TrialResult] = field(default_factory=dict)

    @property
    def best(self) -> int:
        return min(self.trials, key=lambda power: (self.trials[power].score, power))

    @property
    def has_survivor(self) -> bool:
        return any(trial.scores for trial in self.trials.values())

    @property
    def has_learned(self) -> bool:
        return is_better(self.trials[self.best], self.untrained)

    @property
    def open_side(self) -> int:
        """1 if the best rate is the highest that was tried, and -1 if it is the lowest."""
        return (self.best == max(self.trials)) - (self.best == min(self.trials))

    @property
    def fall(self) -> float:
        """From no training to the best trial."""
        return self.untrained.score - self.trials[self.best].score

    @property
    def ruinous(self) -> float:
        """The lowest rate above the best that ended worse than no training."""
        if not self.has_survivor:
            return min(self.trials)
        best = self.best
        ruined = (p for p, trial in self.trials.items() if is_better(self.untrained, trial))
        return min((p for p in ruined if p > best or not self.has_learned), default=math.inf)

    @property
    def progress(self) -> float:
        """The share of the untrained loss that the best trial took away."""
        return 1 / (1 + abs(self.trials[self.best].score) / self.fall)

    @property
    def flatness(self) -> float:
        """1 if a third of the centre's rate does as well as the best, falling towards 0."""
        powers = sorted(self.trials)
        scores = [min(self.trials[power].score, self.untrained.score) for power in powers]
        excess = np.interp(self.centre() - 1.5, powers, scores) - self.trials[self.best].score
        return float(1 / (1 + excess / (2 * self._softness)))

    def centre(self, imagined: dict[int, float] | None = None) -> float:
        """The valley's: the mean of the rates, weighted by their scores.

        Unlike the best rate, it does not jump when noise reorders a flat valley.
        """
        scores = {power: trial.score for power, trial in self.trials.items()} | (imagined or {})
        powers, values = np.array(sorted(scores.items())).T
        excess = np.minimum(values - values.min(), self._softness / _SOFTNESS) / self._softness
        grid = np.arange(powers[0], powers[-1] + 0.01, 0.25)
        weights = np.exp(-np.interp(grid, powers, excess))
        return float(np.average(grid, weights=weights))

    def most_telling(self) -> tuple[int, float]:
        """The untried rate that could move the centre furthest, and the variance that it holds."""
        powers, centre = sorted(self.trials), self.centre()
        hopes = {}
        for edge, step in ((powers[0], -self.stride), (powers[-1], self.stride)):
            # At best, the score stays level past the edge, or goes on falling from the best.
            hopes[edge + step] = self.trials[edge].score - self._softness * (edge == self.best)
        for low, high in itertools.pairwise(powers):
            if high - low > self.stride:
                hopes[(low + high) // 2] = min(self.trials[low].score, self.trials[high].score)
        moves = {power: self.centre({power: hope}) - centre for power, hope in hopes.items()}
        power = max(moves, key=lambda power: abs(moves[power]))
        return power, moves[power] ** 2

    @property
    def _softness(self) -> float:
        """A fall from a huge first loss says nothing of which differences matter at its end."""
        left = abs(self.trials[self.best].score)
        return _SOFTNESS * max(min(self.fall, left), 1e-300)
