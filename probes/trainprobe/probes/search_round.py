"""Comparing trials of one length.

A rate is named by its power of two. Every rule compares differences of losses, so adding a
constant to the loss, or scaling it, changes nothing.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

# A trial is wrecked once it has given back this share of the best trial's fall.
_GIVEN_BACK = 0.8
# A difference counts from this many standard deviations.
_SIGNIFICANT = 2.5


def tail(losses: Sequence[float]) -> list[float]:
    return list(losses[-max(2, round(len(losses) / 2)) :])


def mean(values: Sequence[float]) -> float:
    return sum(value / len(values) for value in values)


@dataclass(frozen=True)
class Outcome:
    """One trial. `marks` rank it: one for each batch that it was judged on, or the user's score.
    A trial that blew up, or was given up, has none."""

    losses: list[float]
    marks: list[float]
    gradient_norms: list[float] = field(default_factory=list)

    @cached_property
    def score(self) -> float:
        return mean(self.marks) if self.marks else math.inf

    @cached_property
    def level(self) -> float:
        """Where the training loss ended."""
        return mean(tail(self.losses)) if self.marks else math.inf

    @cached_property
    def noise(self) -> float:
        """About one standard deviation of a batch's loss, late in the trial."""
        if not self.marks:
            return 0.0
        jumps = [abs(b - a) for a, b in itertools.pairwise(self.losses)] or [0.0]
        return max(statistics.median(tail(jumps)), 1e-6 * abs(self.losses[0] - self.level))

    @property
    def fall(self) -> float:
        return self.losses[0] - self.level

    def lead_over(self, other: "Outcome") -> float:
        """In standard errors. Both saw the same batches, so most of the noise cancels."""
        if len(self.marks) != len(other.marks) or len(self.marks) < 2:
            return math.inf * (other.score - self.score) if other.score != self.score else 0.0
        gaps = [theirs - ours for ours, theirs in zip(self.marks, other.marks, strict=True)]
        gap = mean(gaps)
        error = math.hypot(*(g - gap for g in gaps)) / math.sqrt(len(gaps) * (len(gaps) - 1))
        return gap / error if error else gap and gap * math.inf


@dataclass
class Round:
    """Trials of `steps` steps, by the power of two of their peak rate."""

    steps: int
    trials: dict[int, Outcome] = field(default_factory=dict)

    @property
    def best(self) -> int:
        return min(self.trials, key=lambda power: (self.trials[power].score, power))

    @property
    def leader(self) -> Outcome:
        return self.trials[self.best]

    @property
    def has_survivor(self) -> bool:
        return any(trial.marks for trial in self.trials.values())

    @property
    def is_bracketed(self) -> bool:
        return min(self.trials) < self.best < max(self.trials)

    @property
    def learned_clearly(self) -> bool:
        """Whether the best trial's loss fell by more than batches differ."""
        return self.leader.fall > _SIGNIFICANT * self.leader.noise

    @property
    def learned(self) -> bool:
        """Also true of a fall that shows only beside a lower rate, on the same batches."""
        lower = (t for power, t in self.trials.items() if power < self.best and t.marks)
        return self.learned_clearly or any(self.leader.lead_over(t) > _SIGNIFICANT for t in lower)

    @property
    def wreck_level(self) -> float:
        """The training loss above which a higher rate counts as having blown up."""
        leader = self.leader
        return leader.level + max(_GIVEN_BACK * leader.fall, leader.noise)

    @property
    def wrecked(self) -> list[int]:
        if not self.has_survivor:
            return sorted(self.trials)
        return self._above(self.wreck_level)

    @property
    def harmed(self) -> list[int]:
        """The rates above the best whose training loss ended plainly higher."""
        return self._above(self.leader.level + self.leader.noise / 2)

    @property
    def tied(self) -> list[int]:
        """The rates within a standard error of the best, which is one of them."""
        return sorted(p for p, trial in self.trials.items() if self.leader.lead_over(trial) <= 1)

    @property
    def vertex(self) -> float:
        """The lowest point of the parabola through the best trial and its two neighbours.

        An infinite neighbour is the limit of a very bad one: half-way to the other neighbour.
        """
        best = self.best
        below = max((power for power in self.trials if power < best), default=None)
        above = min((power for power in self.trials if power > best), default=None)
        if below is None or above is None:
            return best + 0.5 * ((above is None) - (below is None))
        left, right = (self.trials[power].score - self.leader.score for power in (below, above))
        if math.isinf(right) or math.isinf(left):
            return (best + (below if math.isinf(right) else above)) / 2
        down, up = best - below, above - best
        share = up * left / (up * left + down * right)
        return best + (share * up - (1 - share) * down) / 2

    def is_inert(self, power: int, other: int) -> bool:
        """Whether two rates are both too low to have changed the loss."""
        one, two = self.trials[power], self.trials[other]
        if not (one.marks and two.marks):
            return False
        gap = max(abs(a - b) for a, b in zip(one.losses, two.losses, strict=True))
        return gap <= max(one.noise / 4, self.leader.fall / 50)

    def _above(self, level: float) -> list[int]:
        best = self.best
        return sorted(p for p, trial in self.trials.items() if p > best and trial.level > level)
