"""Run a search from its first trial to its verdict, on a live workload or on a recording."""

import math
from collections.abc import Callable

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.model import LrModel
from trainprobe.probes.lr_search import overfitting
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict, decide, measure


def wants_decay(model: LrModel, facts: RunFacts) -> bool:
    """Return whether to try adding a decay: the run has none, and is unlikely to overfit."""
    return not facts.decays and model.overfitting.chance(facts) <= 0.5


def wants_long_trial(model: LrModel, facts: RunFacts, allowance: Allowance) -> bool:
    """Return whether the run may overfit, and testing that takes at most half of the budget."""
    return overfitting.is_suspect(model, facts) and allowance.total >= 2 * overfitting.COST


def find_lr(
    model: LrModel,
    search: RungSearch,
    *,
    has_full_runs: bool = False,
    may_end_early: bool = False,
    may_shorten: bool = False,
    on_verdict: Callable[[LrVerdict], None] = lambda verdict: None,
) -> LrVerdict:
    """Run the short trials, then any full runs, then any test for overfitting.

    `on_verdict` receives each interim answer.
    """

    def is_settled() -> bool:
        on_verdict(so_far := decide(model, search))
        return may_end_early and so_far.is_settled

    search.run(is_settled)
    verdict = decide(model, search)
    if has_full_runs and any(rung.has_survivor for rung in search.rungs):
        verdict = _check_with_full_runs(search, verdict)
        on_verdict(verdict)
    return overfitting.shorten(model, search, verdict) if may_shorten else verdict


def _check_with_full_runs(search: RungSearch, predicted: LrVerdict) -> LrVerdict:
    steps = search.facts.steps
    if not search.runner.budget.affords(4 * search.cost(steps)):
        return predicted
    baseline_spec = search.spec(steps).model_copy(
        update={"lr": search.facts.own_lr, "schedule": None}
    )
    baseline = search.runner.run(baseline_spec, "your settings")
    if predicted.forecast:
        start = predicted.forecast.answer
    else:
        start = math.log2(predicted.lr) if predicted.lr else search.first_guess()
    rung = search.sweep(start) if baseline.state != "stopped" else None
    return measure(search, rung, baseline, predicted) if rung else predicted
