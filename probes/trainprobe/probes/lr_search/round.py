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
# With no fall to measure by, it must end this many standard deviations above the best.
_WRECKED_WITHOUT_FALL = 10
# A difference counts from this many standard deviations.
_SIGNIFICANT = 2.5
# Two trials tie within this many standard errors.
_TIE = 1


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
        return max(statistics.median(jumps[-max(8, len(jumps) // 2) :]), 1e-6 * abs(self.fall))

    @property
    def fall(self) -> float:
        return self.losses[0] - self.level

    @property
    def late_share(self) -> float:
        """The share of the fall that came between the second quarter and the last."""
        quarter = max(1, len(self.losses) // 4)
        early, late = self.losses[quarter : 2 * quarter], self.losses[-quarter:]
        return (statistics.median(early) - statistics.median(late)) / self.fall

    def distance_to(self, other: "Outcome") -> float:
        """The widest gap between two trials' losses on the same batch."""
        if not (self.marks and other.marks):
            return math.inf
        return max(abs(a - b) for a, b in zip(self.losses, other.losses, strict=True))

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
    """Trials of `steps` steps, by the power of two of their peak rate. `scouts` is the first
    round, unless this is it."""

    steps: int
    trials: dict[int, Outcome] = field(default_factory=dict)
    scouts: "Round | None" = None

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
    def may_be_a_bump(self) -> bool:
        """Whether the only lower rate ties with the best, so that better ones may lie below."""
        return self.best - 1 == min(self.trials) and self.best - 1 in self.tied

    @property
    def has_levelled_off(self) -> bool:
        """Whether the best of three or more rates ties with another, so that little lies beyond."""
        return len(self.trials) >= 3 and len(self.tied) > 1

    @property
    def learned_clearly(self) -> bool:
        """Whether the best trial's loss fell by more than batches differ."""
        leader, first = self.leader, (self.scouts or self).trials
        if not self.scouts and self._falls_by_itself:
            return False
        # The fall starts from one batch. The lowest rate shows best how much that one may be off.
        gentlest = next((first[power] for power in sorted(first) if first[power].marks), leader)
        at_start = gentlest.noise
        at_end = leader.noise / math.sqrt(len(tail(leader.losses)))
        if leader.fall > _SIGNIFICANT * math.hypot(at_start, at_end):
            return True
        # Where batches differ wildly, a scout that stayed level gives a surer starting loss.
        start = mean(gentlest.losses)
        stayed_level = abs(start - gentlest.losses[0]) < _SIGNIFICANT * at_start
        error = math.hypot(at_start / math.sqrt(len(gentlest.losses)), at_end)
        return stayed_level and leader.fall > 0 and start - leader.level > 2 * _SIGNIFICANT * error

    @property
    def learned(self) -> bool:
        """Also true of a hint that shows only beside a lower rate, on the same batches.
        Scouts have too few batches for that."""
        lower = (t for power, t in self.trials.items() if power < self.best and t.marks)
        leads = [self.leader.lead_over(t) for t in lower] if self.scouts else []
        return self.learned_clearly or max(leads, default=0) > _TIE

    @property
    def wreck_level(self) -> float:
        """The training loss above which a higher rate counts as having blown up."""
        leader = self.leader
        noises = _SIGNIFICANT if self.learned_clearly else _WRECKED_WITHOUT_FALL
        return leader.level + max(_GIVEN_BACK * leader.fall, noises * leader.noise)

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
    def highest_calm(self) -> int:
        """The best rate, or the highest whose loss never spiked back above its start."""
        start = self.leader.losses[0] + _SIGNIFICANT * self.leader.noise
        # The first quarter may hold the jolt of a warm-up that is far shorter than the real one.
        late = {p: t.losses[len(t.losses) // 4 :] for p, t in self.trials.items() if t.marks}
        return max([self.best, *(power for power in late if max(late[power]) <= start)])

    @property
    def tied(self) -> list[int]:
        """The rates within a standard error of the best, which is one of them."""
        return sorted(p for p, trial in self.trials.items() if self.leader.lead_over(trial) <= _TIE)

    @property
    def vertex(self) -> float:
        """The lowest point of the parabola through the best trial and its two neighbours.

        An infinite neighbour is the limit of a very bad one: half-way to the other neighbour.
        """
        best = self.best
        below = max((power for power in self.trials if power < best), default=None)
        above = min((power for power in self.trials if power > best), default=None)
        if below is None and above in self.tied:
            return (best + above) / 2
        if below is None or above is None:
            return best + 0.5 * ((above is None) - (below is None))
        left, right = (self.trials[power].score - self.leader.score for power in (below, above))
        if math.isinf(right) or math.isinf(left):
            return (best + (below if math.isinf(right) else above)) / 2
        down, up = best - below, above - best
        share = up * left / (up * left + down * right)
        return best + (share * up - (1 - share) * down) / 2

    @property
    def best_hope(self) -> float:
        """Where no rate lowered the loss: half-way from the first that moved it to the first that
        did harm."""
        gentlest = self.trials[min(self.trials)]
        gaps = {power: gentlest.distance_to(trial) for power, trial in self.trials.items()}
        moved = (power for power, gap in gaps.items() if gap > _SIGNIFICANT * gentlest.noise)
        return (min(moved, default=self.best) + min(self.harmed, default=self.best)) / 2

    def is_inert(self, power: int, other: int) -> bool:
        """Whether two rates are both too low to have changed the loss."""
        one, two = self.trials[power], self.trials[other]
        return one.distance_to(two) <= max(one.noise / 2, self.leader.fall / 50)

    @property
    def _falls_by_itself(self) -> bool:
        """Whether rates too low to matter fell as the best did: the first batch was a hard one."""
        lowest = sorted(self.trials)[:2]
        if len(lowest) < 2 or not self.is_inert(*lowest):
            return False
        # A bump can give two rates one curve too, but then the fall is gradual.
        first, *rest = self.trials[lowest[0]].losses
        return first - statistics.median(rest[:3]) > 2 / 3 * self.leader.fall

    def _above(self, level: float) -> list[int]:
        best = self.best
        return sorted(p for p, trial in self.trials.items() if p > best and trial.level > level)
