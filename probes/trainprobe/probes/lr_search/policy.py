"""Which trial to run next. It trains nothing itself, so a table of results can stand in.

Very short scouts find the region, from rates that do nothing to rates that do harm. Longer trials
then bracket the best rate. What is left of a large budget goes on ever longer ones.
"""

import math
from typing import Protocol

from trainprobe.probes.lr_search.round import Outcome, Round

#: The share of the real run that the trials' lengths are cut from, and the most steps it may be.
USUAL_SHARE, MOST_PLANNED = 0.25, 4096
SHORTEST = 4
LOWEST_POWER, HIGHEST_POWER = -60, 30
#: Doublings between the answer and the lowest rate that blew up.
MARGIN = math.log2(3)
_SCOUT_SHARE, _TRIAL_SHARE = 1 / 32, 1 / 5
_MOST_SCOUTS = 16
_STRIDE = 2


class Bench(Protocol):
    """Runs trials, and keeps count of the budget."""

    def affords(self, steps: int, trials: int = 1, *, reserve: bool = False) -> bool:
        """With `reserve`, the budget includes what is kept back for hard cases."""

    def attempt(self, power: int, steps: int, give_up_above: float) -> Outcome:
        """A trial may stop half-way if its loss is then above `give_up_above`."""


class Search:
    """`rounds` holds what is known so far, should the bench cut the search short by raising."""

    def __init__(self, bench: Bench, planned_steps: float, real_steps: int) -> None:
        self.rounds: list[Round] = []
        self._bench, self._real_steps = bench, real_steps
        self.scout_steps = max(SHORTEST, round(planned_steps * _SCOUT_SHARE))
        self._trial_steps = max(2 * SHORTEST, round(planned_steps * _TRIAL_SHARE))

    def run(self, first_power: int) -> None:
        scouts = self._scout(min(max(first_power, LOWEST_POWER), HIGHEST_POWER))
        if not scouts.has_survivor:
            return
        steps = self._trial_steps
        if not scouts.learned_clearly and self._bench.affords(2 * steps, 3, reserve=True):
            steps *= 2
        while steps > self.scout_steps and not self._bench.affords(steps, 3, reserve=True):
            steps = steps * 7 // 8
        while steps > self.rounds[-1].steps:
            self._bracket(steps)
            steps = self._longest_affordable(steps)

    def _longest_affordable(self, steps: int) -> int:
        """Lengths double, so that a search with another budget finds them in the cache."""
        while steps < self._real_steps:
            longer = min(2 * steps, self._real_steps)
            if not self._bench.affords(longer, 3):
                break
            steps = longer
        return steps

    def _scout(self, power: int | None) -> Round:
        scouts = Round(self.scout_steps)
        self.rounds.append(scouts)
        while power is not None and LOWEST_POWER <= power <= HIGHEST_POWER:
            if len(scouts.trials) == _MOST_SCOUTS:
                break
            if not self._bench.affords(scouts.steps, reserve=True):
                break
            scouts.trials[power] = self._bench.attempt(power, scouts.steps, math.inf)
            power = _next_scout(scouts)
        return scouts

    def _bracket(self, steps: int) -> None:
        known = [earlier for earlier in self.rounds if earlier.has_survivor][-1]
        ceiling = min(known.wrecked, default=math.inf) - MARGIN
        power: int | None = round(min(known.vertex if known.learned else known.best_hope, ceiling))
        give_up_above = known.wreck_level if known.learned_clearly else math.inf
        trials = Round(steps, scouts=self.rounds[0])
        self.rounds.append(trials)
        while power is not None and self._bench.affords(steps, reserve=True):
            # A rate below the best may only be slow to start, so it is never given up.
            is_bolder = trials.has_survivor and power > trials.best
            limit = give_up_above if is_bolder else math.inf
            trials.trials[power] = self._bench.attempt(power, steps, limit)
            power = _next_in_bracket(trials)
            is_done = is_settled(trials, ceiling) and not trials.may_be_a_bump
            if is_done and not self._bench.affords(steps):
                break


def is_settled(trials: Round, ceiling: float) -> bool:
    """Whether one more trial would hardly move an answer that may not pass `ceiling`."""
    is_hemmed_in = trials.best > min(trials.trials) and trials.best + 1 >= ceiling
    return trials.is_bracketed or trials.has_levelled_off or is_hemmed_in


def _next_scout(scouts: Round) -> int | None:
    powers = sorted(scouts.trials)
    lowest, highest = powers[0], powers[-1]
    if not scouts.has_survivor:
        return lowest - 2 * _STRIDE
    gentlest, leader = scouts.trials[lowest], scouts.leader
    is_floor = len(powers) > 1 and scouts.is_inert(*powers[:2])
    if not is_floor and not scouts.learned and len(powers) > 1:
        return lowest - _STRIDE
    # One worse trial may be a bump, so the climb ends at two, or at a wreck.
    if not scouts.wrecked and len(scouts.harmed) < 2:
        is_idle = len(powers) > 1 and scouts.is_inert(*powers[-2:])
        return highest + _STRIDE + is_idle
    may_be_best = scouts.best == lowest or gentlest.level < leader.level + leader.noise / 2
    return lowest - _STRIDE if may_be_best and not is_floor else None


def _next_in_bracket(trials: Round) -> int | None:
    if not trials.has_survivor or trials.best == min(trials.trials):
        return min(trials.trials) - 1
    if trials.best == max(trials.trials):
        return trials.best + 1
    return min(trials.trials) - 1 if trials.may_be_a_bump else None
