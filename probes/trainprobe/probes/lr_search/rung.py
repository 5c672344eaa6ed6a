"""A rung: trials of one length at several learning rates, and the valley of their scores."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from trainprobe.trials.comparison import is_better
from trainprobe.trials.trial import TrialResult

# A trial that ends this fraction of `improvement` above the best has weight 1/e in the centre.
_SOFTNESS = 0.05


@dataclass(kw_only=True)
class Rung:
    steps: int
    #: The doublings between neighbouring learning rates.
    stride: int
    #: A trial at learning rate 0, scored like the others.
    untrained: TrialResult
    #: Keyed by power: the log2 of the learning rate.
    trials: dict[int, TrialResult] = field(default_factory=dict)

    @property
    def best(self) -> int:
        """The power of the trial with the lowest score."""
        return min(self.trials, key=lambda power: (self.trials[power].score, power))

    @property
    def has_survivor(self) -> bool:
        """Whether any trial ended with a finite score."""
        return any(trial.scores for trial in self.trials.values())

    @property
    def has_learned(self) -> bool:
        return is_better(self.trials[self.best], self.untrained)

    @property
    def open_side(self) -> int:
        """1 if the best learning rate is the highest tried, -1 if it is the lowest, else 0."""
        return (self.best == max(self.trials)) - (self.best == min(self.trials))

    @property
    def improvement(self) -> float:
        """How much lower the best trial's score is than the untrained model's."""
        return self.untrained.score - self.trials[self.best].score

    @property
    def diverged_power(self) -> float:
        """The lowest power above the best that ended worse than no training, or infinity."""
        if not self.has_survivor:
            return min(self.trials)
        best = self.best
        diverged = (p for p, trial in self.trials.items() if is_better(self.untrained, trial))
        return min((p for p in diverged if p > best or not self.has_learned), default=math.inf)

    @property
    def progress(self) -> float:
        """The fraction of the untrained loss that the best trial removed."""
        return 1 / (1 + abs(self.trials[self.best].score) / self.improvement)

    @property
    def flatness(self) -> float:
        """From 0 to 1: how well a third of the centre's learning rate does against the best."""
        powers = sorted(self.trials)
        scores = [min(self.trials[power].score, self.untrained.score) for power in powers]
        excess = np.interp(self.centre() - 1.5, powers, scores) - self.trials[self.best].score
        return float(1 / (1 + excess / (2 * self._softness)))

    def centre(self, hypothetical: dict[int, float] | None = None) -> float:
        """Return the valley's centre: the mean of the powers, weighted by their scores.

        Unlike the best power, it does not jump when noise reorders a flat valley. `hypothetical`
        adds scores for powers that were not tried.
        """
        scores = {power: trial.score for power, trial in self.trials.items()} | (hypothetical or {})
        powers, values = np.array(sorted(scores.items())).T
        excess = np.minimum(values - values.min(), self._softness / _SOFTNESS) / self._softness
        grid = np.arange(powers[0], powers[-1] + 0.01, 0.25)
        weights = np.exp(-np.interp(grid, powers, excess))
        return float(np.average(grid, weights=weights))

    def most_informative(self) -> tuple[int, float]:
        """Return the untried power that could move the centre furthest, and that move squared."""
        powers, centre = sorted(self.trials), self.centre()
        best_cases = {}
        for edge, step in ((powers[0], -self.stride), (powers[-1], self.stride)):
            # At best, the score stays level past the edge, or goes on falling from the best.
            best_cases[edge + step] = self.trials[edge].score - self._softness * (edge == self.best)
        for low, high in itertools.pairwise(powers):
            if high - low > self.stride:
                best_cases[(low + high) // 2] = min(self.trials[low].score, self.trials[high].score)
        moves = {power: self.centre({power: score}) - centre for power, score in best_cases.items()}
        power = max(moves, key=lambda power: abs(moves[power]))
        return power, moves[power] ** 2

    @property
    def _softness(self) -> float:
        """The scale of score differences that matter.

        It is capped by the final loss, since the improvement from a huge first loss says nothing
        about that scale.
        """
        final = abs(self.trials[self.best].score)
        return _SOFTNESS * max(min(self.improvement, final), 1e-300)
