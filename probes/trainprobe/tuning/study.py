"""Decides which trial a study needs next.

The decision depends only on the stored trials, so any process can make it. A study runs many short
trials, and then a few long ones. Ablations then drop the winner's changes that show no effect.
Finally, the check trains the remaining changes and the baseline on new seeds.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from trainprobe.failure import Failure
from trainprobe.tuning import choosing
from trainprobe.tuning.ablation import AdvisedChanges, advise
from trainprobe.tuning.space import Settings, size_of
from trainprobe.tuning.trial import Start, Trial

_MAX_TRIALS_PER_RUNG = 200
# A study fails if this many of its first candidates raise an error, and none has a result.
_MAX_INITIAL_FAILURES = 4
# A share of the budget that is left after the start and the check.
_SHARE_FOR_LONG = 0.62
# A share of the whole budget.
_SHARE_FOR_ABLATIONS = 0.11
# Long trials begin while up to this share of the short ones still run, so that no slot idles.
_STRAGGLERS = 0.4
# A trial is charged at least this share of its cost, or trials that diverge at once would be free.
_MIN_CHARGE = 0.25


class BudgetPlan(NamedTuple):
    """The rungs at which the short trials, the long trials and the check train."""

    short: int
    long: int
    check: int
    check_seeds: int
    #: Whether the baseline also runs on the search's seed, which shows how much seeds matter.
    repeats_baseline: bool


class AblationPlan(NamedTuple):
    rung: int
    max_trials: int
    #: In full runs, including a trial of the baseline at that rung.
    cost: float


def plan_for(budget: float, rung_count: int) -> BudgetPlan:
    """Choose the rungs. The check is a full run from a budget of 5, and long trials from 10."""

    def rung_within(share: float) -> int:
        return min(rung_count - 1, max(0, math.ceil(-math.log2(share))))

    check = rung_within(budget / 5)
    long = max(check, rung_within(math.sqrt(budget / 10)))
    return BudgetPlan(
        short=rung_within(min(2**-long / 4, budget / 40)),  # so that about ten fit
        long=long,
        check=check,
        check_seeds=min(3, max(1, int(budget // 10))),
        repeats_baseline=long == check and budget >= 6,
    )


@dataclass
class Study:
    #: In full runs.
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
        """The reason why the study cannot continue, if there is one."""
        role = "candidate" if self.start else "start"
        asked = [trial for trial in self._not_cancelled() if trial.role == role]
        ended = [trial.outcome for trial in asked if trial.outcome]
        failures = [each.failure for each in ended if each.failure]
        if not failures or len(failures) < len(ended):
            return None
        if role == "start" or all(each.lacks_metric for each in ended):
            return failures[0]
        # Errors arrive sooner than results, so judge by the first trials started, not finished.
        first = [trial for trial in asked[:_MAX_INITIAL_FAILURES] if trial.outcome]
        if len(first) < _MAX_INITIAL_FAILURES and (self.running or self._next()):
            return None
        cause = f"Each of the first {len(failures)} trials failed. {failures[0].cause}"
        return Failure(cause=cause, traceback=failures[0].traceback)

    @property
    def winner(self) -> Trial | None:
        """The best of the longest candidates."""
        complete = (trial for trial in self.candidates() if trial.state == "complete")
        return min(complete, key=lambda trial: (trial.rung, trial.score), default=None)

    @property
    def advice(self) -> AdvisedChanges | None:
        """The changes to advise. It is meaningful only once the search is over."""
        if not ((start := self.start) and (winner := self.winner)):
            return None
        rung, max_trials, _ = _plan_ablations(self.budget, self.plan(self.budget), start)
        return advise(
            start, winner, self.candidates(), partial(self.find, seed=0), rung, max_trials
        )

    def plan(self, budget: float) -> BudgetPlan:
        """Plan for a budget, using only rungs longer than any that was too short to be scored."""
        unscored = [t.rung for t in self.trials if t.outcome and t.outcome.is_too_short]
        return plan_for(budget, min(unscored, default=len(self.start.lengths) if self.start else 1))

    def candidates(self, rung: int | None = None) -> list[Trial]:
        """Return the search's trials at one rung, or at all rungs."""
        at_rung = (t for t in self._not_cancelled() if rung in (None, t.rung))
        return [trial for trial in at_rung if trial.is_search]

    def find(self, role: str, settings: Settings, rung: int, seed: int) -> Trial | None:
        """Return the matching trial. A first failure counts as missing, so that it is retried."""
        wanted = role, settings, rung, seed
        matches = [
            t for t in self._not_cancelled() if (t.role, t.settings, t.rung, t.seed) == wanted
        ]
        return None if [trial.state for trial in matches] in ([], ["failed"]) else matches[-1]

    def ask(self) -> Trial | None:
        """Add and return the next trial. `None` means wait for running trials, or else finish."""
        if self.failure or (wanted := self._next()) is None:
            return None
        self.trials.append(Trial(number=len(self.trials), budget=self.budget, **wanted))
        return self.trials[-1]

    def min_budget_to_continue(self) -> int:
        """Return the smallest total budget that pays for two more long trials and a check."""

        def is_enough(budget: int) -> bool:
            if (start := self.start) is None:
                return True
            plan = self.plan(budget)
            needed = 2 * start.lengths[plan.long].cost + _check_cost(budget, plan, start)
            return self._charge(self.trials) + needed <= budget

        return next(filter(is_enough, range(math.floor(self.budget) + 1, 2**31)))

    def _next(self) -> dict[str, Any] | None:
        """Return the next trial's fields: from the search, an ablation, or the check."""
        if (start := self.start) is None:
            return None if self._not_cancelled() else {"role": "start"}
        plan = self.plan(self.budget)
        checks = [(plan.check, seed) for seed in range(1, plan.check_seeds + 1)]
        for rung, settings in self._proposals(start, plan):
            peers = self.candidates(rung)
            tried = [start.own, *(trial.settings for trial in peers)]
            if new := next((each for each in settings if each not in tried), None):
                return {"role": "candidate", "settings": new, "rung": rung}
            running = sum(trial.outcome is None for trial in peers)
            if rung > plan.long and running > _STRAGGLERS * len(peers):
                return None
        if all(trial.outcome for trial in self.candidates()):
            if (advice := self.advice) is None:
                return None
            for wanted in advice.pending:
                if not self.find(wanted["role"], wanted["settings"], wanted["rung"], 0):
                    return wanted
            if not advice.pending and (
                check := self._first_missing("candidate", advice.settings, checks)
            ):
                return check
        # The baseline's trials depend on no result, so they fill slots that would be idle.
        has_result = any(trial.state != "failed" for trial in self.candidates() if trial.outcome)
        if start.own is None or not has_result:
            return None
        repeat = [(plan.long, 0)] if plan.repeats_baseline else []
        return self._first_missing("own", start.own, checks + repeat)

    def _proposals(
        self, start: Start, plan: BudgetPlan
    ) -> Iterator[tuple[int, Iterable[Settings]]]:
        """Yield each rung with the settings to try next: none, once its budget is spent."""
        # A continued study has earlier trials, which were run under a smaller budget.
        current = [t for t in self.candidates() if t.budget == self.budget]
        earlier = [t for t in self.trials if t.budget != self.budget or t.role == "start"]
        free = self.budget - self._charge(earlier) - _check_cost(self.budget, plan, start)
        long_cost = start.lengths[plan.long].cost
        long_count = int(_SHARE_FOR_LONG * free / long_cost) if plan.short > plan.long else 0
        for rung in dict.fromkeys([plan.short, plan.long]):
            peers, cost = self.candidates(rung), start.lengths[rung].cost
            if rung == plan.long:
                left = free - self._charge(current)
            else:
                left = (
                    free - long_count * long_cost - self._charge(t for t in current if t in peers)
                )
            is_full = len(peers) >= min(_MAX_TRIALS_PER_RUNG, size_of(start.space))
            if is_full or (left < cost - 1e-9 and self.candidates()):
                yield rung, ()
            elif rung == plan.short:
                yield rung, choosing.for_short_trials(start, peers, self.seed)
            else:
                shorter = [trial for trial in self.candidates() if trial.rung > rung]
                capacity = len(peers) + int(left / cost)
                yield rung, choosing.for_long_trials(start, peers, shorter, capacity, self.seed)

    def _first_missing(
        self, role: str, settings: Settings, wanted: list[tuple[int, int]]
    ) -> dict[str, Any] | None:
        for rung, seed in wanted:
            if not self.find(role, settings, rung, seed):
                return {"role": role, "settings": settings, "rung": rung, "seed": seed}
        return None

    def _not_cancelled(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state != "cancelled"]

    def _charge(self, trials: Iterable[Trial]) -> float:
        """Return what these trials have cost, or are expected to cost."""
        total, lengths = 0.0, self.start.lengths if self.start else []
        for trial in trials:
            expected = 0 if trial.role == "start" else lengths[trial.rung].cost
            if trial.outcome is None or trial.outcome.state == "failed":
                total += expected
            elif trial.outcome.state != "cancelled":
                total += max(trial.outcome.spent, _MIN_CHARGE * expected)
        return total


def _plan_ablations(budget: float, plan: BudgetPlan, start: Start) -> AblationPlan:
    """Use long ablations if they all fit and the baseline runs that long anyway, or else short."""
    wanted, allowance = len(start.space) - 1, _SHARE_FOR_ABLATIONS * budget
    rung, baseline_runs = plan.short, 1
    are_all_long = plan.short == plan.long or wanted * start.lengths[plan.long].cost <= allowance
    if plan.repeats_baseline and are_all_long:
        rung, baseline_runs = plan.long, 0
    cost = start.lengths[rung].cost
    max_trials = (
        0 if start.own is None else max(0, min(wanted, int(allowance / cost) - baseline_runs))
    )
    return AblationPlan(rung, max_trials, (max_trials + baseline_runs) * cost if max_trials else 0)


def _check_cost(budget: float, plan: BudgetPlan, start: Start) -> float:
    """Return the cost of the check and of the ablations before it."""
    baseline_runs = 0 if start.own is None else plan.check_seeds + plan.repeats_baseline
    checks = (plan.check_seeds + baseline_runs) * start.lengths[plan.check].cost
    return checks + _plan_ablations(budget, plan, start).cost
