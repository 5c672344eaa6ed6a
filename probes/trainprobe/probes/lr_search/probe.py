"""The peak rate for the real run, from short trainings that each hold its whole schedule.

`search` picks the trials, `verdict` carries what they show to the real run, and `report` words it.
"""

from dataclasses import dataclass, replace
from functools import partial

from trainprobe.options.lr_search import LrSearch
from trainprobe.probes.lr_model.facts import facts_of
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search import charts, report
from trainprobe.probes.lr_search.advice import Clip, NormObserver, WarmUp, check_warm_up, clip_for
from trainprobe.probes.lr_search.search import PLANNED_SHARE, RESERVE, Search
from trainprobe.probes.lr_search.verdict import Verdict, decide
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner
from trainprobe.trials.trial import TrialSpec

_TIMED_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class Result:
    """For a probe that builds on this one."""

    verdict: Verdict
    warm_up: WarmUp | None
    clip: Clip | None
    reading: Reading | None


def run(
    options: LrSearch,
    context: ProbeContext,
    *,
    own_lr: float | None = None,
    planned_share: float = PLANNED_SHARE,
) -> Result:
    """`own_lr` stands in for the workload's rate, where that was meant for another batch size.
    `planned_share` is of the real run, for a search with no `budget`."""
    out, workload = context.out, context.trainer.workload
    context.note_assumed_length()
    charts.draw_live(out)
    planned, most = (
        min((options.budget or share) * context.schedule.steps, options.max_steps)
        for share in (planned_share, RESERVE * planned_share)
    )
    norms = partial(NormObserver, context.trainer)
    runner = LiveRunner(context, most * context.step_examples, options.max_seconds, observer=norms)
    facts = replace(facts_of(context), own_lr=own_lr or context.trainer.rates.own)
    in_time = _steps_in_time(planned, runner, context)
    search = Search(
        runner,
        facts,
        in_time * context.step_examples,
        # A checkpoint has seen the training data, and the user's own score outranks any loss.
        always_held_out=options.checkpoint is not None or workload.score is not None,
        on_trial=partial(charts.draw_trial, out, "attempts"),
    )
    search.run()
    if not search.spent:  # no trial fitted, but a workload that cannot train should still say so
        runner.run(TrialSpec(examples=context.step_examples, lr=0.0), "one step")
    verdict = decide(shipped_model(), search)
    if context.trains_more_later and verdict.confidence:
        verdict = replace(verdict, confidence="low")

    warm_up = clip = basis = None
    if verdict.lr and (rung := search.deciding):
        best, steps = rung.trials[rung.best], search.rungs[0].steps
        warm_up = check_warm_up(runner, verdict.lr, steps, context.step_examples, best.losses)
        clip = clip_for(best.measured) if workload.clip is None else None
        basis = runner.evaluator(search.spec(rung.steps).score_examples).basis

    limit = "max_steps" if most == options.max_steps else "budget"
    limit = "max_seconds" if in_time < planned or runner.budget.was_short_of_time else limit
    report.explain(out, verdict, search, limit)
    report.advise(context, verdict, warm_up, clip)
    if basis and basis != "score" and workload.score:
        report.note_costly_score(out, basis, limit)
    report.publish(context, verdict, warm_up, clip, search.spent / context.run_examples)
    charts.draw_conclusion(out, verdict, search, basis or "loss")
    return Result(verdict=verdict, warm_up=warm_up, clip=clip, reading=search.reading())


def _steps_in_time(steps: float, runner: LiveRunner, context: ProbeContext) -> float:
    """By halving, so that a small change of speed leaves the trials, and the cache, the same."""
    spec = TrialSpec(examples=_TIMED_STEPS * context.step_examples, lr=0.0)
    # A plan of a few steps has no room for these, and no room to shrink.
    if steps > 32 * _TIMED_STEPS and runner.budget.affords(spec.examples):
        seconds = runner.run(spec, "timing").seconds
        while steps * seconds > runner.budget.seconds and steps > 1:
            steps /= 2
    return steps
