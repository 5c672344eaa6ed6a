"""A search from its first trial to its verdict, the same on a live workload and on a recording."""

import math
from collections.abc import Callable

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.model import RateModel
from trainprobe.probes.lr_search import overfitting
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.search import Search
from trainprobe.probes.lr_search.verdict import Verdict, decide, measure


def wants_decay(model: RateModel, facts: RunFacts) -> bool:
    return not facts.decays and model.overfitting.chance(facts) <= 0.5


def wants_long_trial(model: RateModel, facts: RunFacts, allowance: Allowance) -> bool:
    """Where the run may overfit, and the trial leaves the others at least as much as it takes."""
    return overfitting.is_suspect(model, facts) and allowance.total >= 2 * overfitting.COST


def find_rate(
    model: RateModel,
    search: Search,
    *,
    is_whole: bool = False,
    may_end_early: bool = False,
    may_shorten: bool = False,
    on_verdict: Callable[[Verdict], None] = lambda verdict: None,
) -> Verdict:
    """`on_verdict` hears each answer on the way."""

    def is_settled() -> bool:
        on_verdict(so_far := decide(model, search))
        return may_end_early and so_far.is_settled

    search.run(is_settled)
    verdict = decide(model, search)
    if is_whole and any(rung.has_survivor for rung in search.rungs):
        verdict = _in_whole_runs(search, verdict)
        on_verdict(verdict)
    return overfitting.shorten(model, search, verdict) if may_shorten else verdict


def _in_whole_runs(search: Search, predicted: Verdict) -> Verdict:
    steps = search.facts.steps
    if not search.runner.budget.affords(4 * search.cost(steps)):
        return predicted
    yours = search.spec(steps).model_copy(update={"lr": search.facts.own_lr, "schedule": None})
    own = search.runner.run(yours, "your settings")
    if predicted.forecast:
        start = predicted.forecast.answer
    else:
        start = math.log2(predicted.lr) if predicted.lr else search.first_guess()
    rung = search.sweep(start) if own.state != "stopped" else None
    return measure(search, rung, own, predicted) if rung else predicted
