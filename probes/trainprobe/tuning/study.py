"""Which trial a study needs next. It follows from the trials alone, so any process can say.

Many short trials come first, then a few long ones. Ablations then take from the winner the changes
that show no effect. Last comes the check: what is left of it and the user's own settings, on seeds
that had no part in choosing it.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from trainprobe.failure import Failure
from trainprobe.tuning import choosing
from trainprobe.tuning.ablation import Advice, advise
from trainprobe.tuning.space import Settings, size_of
from trainprobe.tuning.trial import Start, Trial

MOST_AT_ONE_LENGTH = 200
#: A study stops if its first so many candidates have failed, and none has done anything else.
FIRST_FAILURES = 4
# Of what the start and the check leave.
_SHARE_FOR_LONG = 0.62
# Of the whole budget.
_SHARE_FOR_ABLATIONS = 0.11
# Long trials begin while up to this share of the short ones still run, so that no slot idles.
_STRAGGLERS = 0.4
# So that trials which blow up at once do not go on for ever.
_LEAST_CHARGE = 0.25


class Plan(NamedTuple):
    """Lengths are halvings of the real run."""

    short: int
    long: int
    check: int
    check_seeds: int
    #: Whether the user's settings also run on the study's own seed, to show what a seed does.
    repeats_own: bool


class Ablations(NamedTuple):
    halvings: int
    most: int
    #: In real runs, with a trial of the user's settings at that length.
    cost: float


def plan_for(budget: float, lengths: int) -> Plan:
    """The check lasts the whole run from a budget of 5, and the long trials from one of 10."""

    def within(share: float) -> int:
        return min(lengths - 1, max(0, math.ceil(-math.log2(share))))

    check = within(budget / 5)
    long = max(check, within(math.sqrt(budget / 10)))
    return Plan(
        short=within(min(2**-long / 4, budget / 40)),  # so that about ten fit
        long=long,
        check=check,
        check_seeds=min(3, max(1, int(budget // 10))),
        repeats_own=long == check and budget >= 6,
    )


@dataclass
class Study:
    #: In real runs.
    budget: float
    seed: int
    trials: list[Trial] = field(default_factory=list)

    @property
    def start(self) -> Start | None:
        return next((t.outcome.start for t in self.trials if t.outcome and t.outcome.start), None)

    @property
    def running(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome is None]

    @property
    def spent(self) -> float:
        return sum(trial.outcome.spent for trial in self.trials if trial.outcome)

    @property
    def failure(self) -> Failure | None:
        """Why it cannot go on."""
        role = "candidate" if self.start else "start"
        asked = [trial for trial in self._counted() if trial.role == role]
        ended = [trial.outcome for trial in asked if trial.outcome]
        failures = [each.failure for each in ended if each.failure]
        if not failures or len(failures) < len(ended):
            return None
        if role == "start" or all(each.lacks_metric for each in ended):
            return failures[0]
        # Errors come sooner than results, so it is the first that were asked for that count.
        first = [trial for trial in asked[:FIRST_FAILURES] if trial.outcome]
        if len(first) < FIRST_FAILURES and (self.running or self._next()):
            return None
        cause = f"Each of the first {len(failures)} trials failed. {failures[0].cause}"
        return Failure(cause=cause, traceback=failures[0].traceback)

    @property
    def winner(self) -> Trial | None:
        """The best of the longest candidates."""
        complete = (trial for trial in self.candidates() if trial.state == "complete")
        return min(complete, key=lambda trial: (trial.halvings, trial.score), default=None)

    @property
    def advice(self) -> Advice | None:
        """Once the search is over."""
        if not ((start := self.start) and (winner := self.winner)):
            return None
        halvings, most, _ = _ablations(self.budget, self.plan(self.budget), start)
        return advise(start, winner, self.candidates(), partial(self.find, seed=0), halvings, most)

    def plan(self, budget: float) -> Plan:
        """A length that proved too short to be scored is not used again, nor is a shorter one."""
        unscored = [t.halvings for t in self.trials if t.outcome and t.outcome.is_too_short]
        return plan_for(budget, min(unscored, default=len(self.start.lengths) if self.start else 1))

    def candidates(self, halvings: int | None = None) -> list[Trial]:
        of_length = (t for t in self._counted() if halvings in (None, t.halvings))
        return [trial for trial in of_length if trial.is_search]

    def find(self, role: str, settings: Settings, halvings: int, seed: int) -> Trial | None:
        """A first error does not count: the whole answer would hang on one mishap."""
        wanted = role, settings, halvings, seed
        alike = [t for t in self._counted() if (t.role, t.settings, t.halvings, t.seed) == wanted]
        return None if [trial.state for trial in alike] in ([], ["failed"]) else alike[-1]

    def ask(self) -> Trial | None:
        """Adds the next trial. With none, the study waits for those that run, or is over."""
        if self.failure or (wanted := self._next()) is None:
            return None
        self.trials.append(Trial(number=len(self.trials), budget=self.budget, **wanted))
        return self.trials[-1]

    def least_budget_to_continue(self) -> int:
        """Enough for two more long trials, and for a check."""

        def is_enough(budget: int) -> bool:
            if (start := self.start) is None:
                return True
            plan = self.plan(budget)
            needed = 2 * start.lengths[plan.long].cost + _checking_cost(budget, plan, start)
            return self._charge(self.trials) + needed <= budget

        return next(filter(is_enough, range(math.floor(self.budget) + 1, 2**31)))

    def _next(self) -> dict[str, Any] | None:
        if (start := self.start) is None:
            return None if self._counted() else {"role": "start"}
        plan = self.plan(self.budget)
        checks = [(plan.check, seed) for seed in range(1, plan.check_seeds + 1)]
        for halvings, settings in self._searches(start, plan):
            rung = self.candidates(halvings)
            tried = [start.own, *(trial.settings for trial in rung)]
            if new := next((each for each in settings if each not in tried), None):
                return {"role": "candidate", "settings": new, "halvings": halvings}
            running = sum(trial.outcome is None for trial in rung)
            if halvings > plan.long and running > _STRAGGLERS * len(rung):
                return None
        if all(trial.outcome for trial in self.candidates()):
            if (advice := self.advice) is None:
                return None
            for wanted in advice.awaits:
                if not self.find(wanted["role"], wanted["settings"], wanted["halvings"], 0):
                    return wanted
            if not advice.awaits and (check := self._missing("candidate", advice.settings, checks)):
                return check
        # These wait for no result, so they fill slots that would stand idle.
        own = checks + [(plan.long, 0)] * plan.repeats_own
        is_going = any(trial.state != "failed" for trial in self.candidates() if trial.outcome)
        return self._missing("own", start.own, own) if start.own is not None and is_going else None

    def _searches(self, start: Start, plan: Plan) -> Iterator[tuple[int, Iterable[Settings]]]:
        """Each length, with what it may try next: nothing, once its share is spent."""
        now = [t for t in self.candidates() if t.budget == self.budget]
        before = [t for t in self.trials if t.budget != self.budget or t.role == "start"]
        free = self.budget - self._charge(before) - _checking_cost(self.budget, plan, start)
        long_cost = start.lengths[plan.long].cost
        longs = int(_SHARE_FOR_LONG * free / long_cost) if plan.short > plan.long else 0
        for halvings in dict.fromkeys([plan.short, plan.long]):
            rung, cost = self.candidates(halvings), start.lengths[halvings].cost
            if halvings == plan.long:
                left = free - self._charge(now)
            else:
                left = free - longs * long_cost - self._charge(t for t in now if t in rung)
            is_full = len(rung) >= min(MOST_AT_ONE_LENGTH, size_of(start.space))
            if is_full or (left < cost - 1e-9 and self.candidates()):
                yield halvings, ()
            elif halvings == plan.short:
                yield halvings, choosing.new_settings(start, rung, self.seed)
            else:
                shorter = [trial for trial in self.candidates() if trial.halvings > halvings]
                room = len(rung) + int(left / cost)
                yield halvings, choosing.longer_settings(start, rung, shorter, room, self.seed)

    def _missing(
        self, role: str, settings: Settings, wanted: list[tuple[int, int]]
    ) -> dict[str, Any] | None:
        for halvings, seed in wanted:
            if not self.find(role, settings, halvings, seed):
                return {"role": role, "settings": settings, "halvings": halvings, "seed": seed}
        return None

    def _counted(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state != "cancelled"]

    def _charge(self, trials: Iterable[Trial]) -> float:
        """What they have cost, or are expected to."""
        total, lengths = 0.0, self.start.lengths if self.start else []
        for trial in trials:
            expected = 0 if trial.role == "start" else lengths[trial.halvings].cost
            if trial.outcome is None or trial.outcome.state == "failed":
                total += expected
            elif trial.outcome.state != "cancelled":
                total += max(trial.outcome.spent, _LEAST_CHARGE * expected)
        return total


def _ablations(budget: float, plan: Plan, start: Start) -> Ablations:
    """Long ones, if the user's settings run that long anyway and all of them fit. Else short."""
    wanted, room = len(start.space) - 1, _SHARE_FOR_ABLATIONS * budget
    halvings, own_runs = plan.short, 1
    are_all_long = plan.short == plan.long or wanted * start.lengths[plan.long].cost <= room
    if plan.repeats_own and are_all_long:
        halvings, own_runs = plan.long, 0
    cost = start.lengths[halvings].cost
    most = 0 if start.own is None else max(0, min(wanted, int(room / cost) - own_runs))
    return Ablations(halvings, most, (most + own_runs) * cost if most else 0)


def _checking_cost(budget: float, plan: Plan, start: Start) -> float:
    """With the ablations before the check."""
    own_runs = 0 if start.own is None else plan.check_seeds + plan.repeats_own
    checks = (plan.check_seeds + own_runs) * start.lengths[plan.check].cost
    return checks + _ablations(budget, plan, start).cost
