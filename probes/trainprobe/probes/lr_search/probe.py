"""Find the real run's peak learning rate from trials that each compress its full schedule.

`allowance` sets the budget, `search` picks the trials, `verdict` extrapolates them to the real run,
and `report`, `summaries` and `charts` present the result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from trainprobe.options.checkup import Checkup
from trainprobe.options.lr_search import LrSearch
from trainprobe.probes.lr_model.facts import facts_of
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search import charts, overfitting, report, summaries
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.procedure import find_lr, wants_decay, wants_long_trial
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict
from trainprobe.probes.lr_search.warm_up_and_clip import (
    Clip,
    NormObserver,
    WarmUp,
    check_warm_up,
    clip_for,
)
from trainprobe.trials.budget import Budget
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.evaluator import Basis
from trainprobe.trials.live import LiveRunner
from trainprobe.trials.trial import TrialSpec

#: The max held-out examples on which one trial is scored.
MAX_SCORED_EXAMPLES = 4096
# Below this budget, in steps, none are spent on timing the run.
_MIN_STEPS_FOR_TIMING = 100


@dataclass(frozen=True, kw_only=True)
class LrSearchResult:
    """The search's result, for the checkup and for studies."""

    verdict: LrVerdict
    search: RungSearch
    allowance: Allowance
    warm_up: WarmUp | None
    clip: Clip | None
    basis: Basis | None

    @property
    def reading(self) -> Reading | None:
        return self.search.reading()

    @property
    def headline(self) -> str:
        return summaries.headline(self.verdict, self.search, self.allowance, self.basis or "loss")


def run(options: LrSearch, context: ProbeContext) -> LrSearchResult:
    out, meter = context.out, meter_for(options, context)
    allowance = allowance_for(options, context)
    out.summary(summaries.plan(allowance))

    def report_interim(verdict: LrVerdict) -> None:
        for name in ("lr", "lr_low", "lr_high", "confidence"):
            out.value(name, getattr(verdict, name))
        out.summary(summaries.so_far(verdict, context))

    allowance = allowance.after(meter.spent / context.run_examples, meter.seconds_left)
    result = search_lr(options, context, allowance, report_interim)
    out.value("spent", meter.spent / context.run_examples, "runs")
    out.summary(result.headline)
    return result


def meter_for(options: LrSearch | Checkup, context: ProbeContext) -> Budget:
    """Return a `Budget` that only counts the work and the time from now on."""
    seconds = options.max_seconds or math.inf
    return Budget(context.trainer.usage, math.inf, seconds, context.example_count)


def allowance_for(
    options: LrSearch | Checkup, context: ProbeContext, *, timed: bool = True
) -> Allowance:
    """Return the search's allowance. With `timed`, first time a few steps of the run."""
    steps, seconds = context.schedule.steps, options.max_seconds or math.inf
    max_runs, run_seconds = (options.max_steps or math.inf) / steps, 0.0
    if timed and min(options.budget or math.inf, max_runs) * steps >= _MIN_STEPS_FOR_TIMING:
        spec = TrialSpec(examples=min(max(steps // 200, 3), 10) * context.step_examples, lr=0.0)
        runner = LiveRunner(context, seconds=seconds, curves=None)
        run_seconds = steps * runner.run(spec, "a few steps, to time them").seconds
    return Allowance.of(
        options.budget,
        max_runs=max_runs,
        seconds=seconds,
        run_seconds=run_seconds,
        allows_full_runs=context.is_length_known and not context.trains_more_later,
    )


def search_runner(context: ProbeContext, examples: float, seconds: float = math.inf) -> LiveRunner:
    """Build the runner. A search and the slots that help it must use the same settings."""
    observer = partial(NormObserver, context.trainer)
    return LiveRunner(context, examples, seconds, observer=observer, max_scored=MAX_SCORED_EXAMPLES)


def search_lr(
    options: LrSearch | Checkup,
    context: ProbeContext,
    allowance: Allowance,
    on_verdict: Callable[[LrVerdict], None],
    baseline_lr: float | None = None,
) -> LrSearchResult:
    """Run the search, and report its values, findings and charts.

    `on_verdict` receives each interim answer. `baseline_lr` replaces the workload's learning rate
    if that was meant for another batch size. In a checkup, the search may also add a decay or
    shorten the run.
    """
    out, workload, model = context.out, context.trainer.workload, shipped_model()
    context.note_assumed_length()
    charts.draw_live(out)
    facts = replace(facts_of(context), own_lr=baseline_lr or context.trainer.rates.baseline)
    runner = search_runner(context, allowance.total * context.run_examples, allowance.seconds)
    runner.budget.is_strict = bool(options.budget or options.max_steps)
    runner.enable_helpers(min(allowance.expected * allowance.run_seconds, allowance.seconds))
    has_held_out_loss = context.trainer.can.evaluation and not workload.score
    is_checkup, is_suspect = isinstance(options, Checkup), overfitting.is_suspect(model, facts)
    may_shorten = is_checkup and has_held_out_loss and context.is_length_known
    may_shorten = may_shorten and wants_long_trial(model, facts, allowance)
    short = allowance.reserving(overfitting.COST * may_shorten)
    search = RungSearch(
        runner,
        facts,
        short.planned * context.run_examples,
        short.short * context.run_examples,
        # A checkpoint has seen the training data, and the user's `score` overrides any loss.
        always_held_out=options.checkpoint is not None or workload.score is not None,
        adds_decay=is_checkup and workload.hooks.has_known_end and wants_decay(model, facts),
        on_trial=partial(charts.draw_trial, out, "attempts"),
    )

    def forward_verdict(verdict: LrVerdict) -> None:
        if verdict.lr_low and not context.trains_more_later:
            on_verdict(verdict)

    # A full run's training loss would favour the learning rate that overfits most.
    has_only_training_loss = not (context.trainer.can.evaluation or workload.score)
    has_full_runs = allowance.has_full_runs and not (has_only_training_loss and is_suspect)
    verdict = find_lr(
        model,
        search,
        has_full_runs=has_full_runs,
        may_end_early=not allowance.budget,
        may_shorten=may_shorten,
        on_verdict=forward_verdict,
    )
    runner.release_helpers()
    if not search.spent:  # no trial fitted, but a broken workload should still raise
        runner.run(TrialSpec(examples=context.step_examples, lr=0.0), "one step")

    warm_up = clip = basis = None
    if verdict.lr and (rung := search.deciding):
        best, steps = rung.trials[rung.best], search.rungs[0].steps
        warm_up = check_warm_up(runner, verdict.lr, steps, context.step_examples, best.losses)
        clip = clip_for(best.measured) if workload.clip is None else None
        basis = runner.evaluator(search.spec(rung.steps).score_examples).basis
        if not verdict.measured and (basis == "score" or best.score <= 0):
            verdict = replace(verdict, gain=None)  # a predicted gain needs a positive loss
    if context.trains_more_later and verdict.confidence:
        verdict = replace(verdict, confidence="low")
    elif has_only_training_loss and facts.passes > 1 and verdict.confidence == "high":
        verdict = replace(verdict, confidence="medium")

    remedy = summaries.remedy(search, allowance)
    report.explain(out, verdict, search, remedy)
    report.advise(context, verdict, warm_up, clip)
    if facts.orderings and not verdict.measured:
        report.note_finished_runs(out, context.finished_runs, is_used=bool(verdict.forecast))
        charts.draw_finished(out, context.finished_runs)
    if basis and basis != "score" and workload.score:
        report.note_costly_score(out, basis, remedy)
    report.publish(context, verdict, warm_up, clip)
    out.value("spent", (search.spent + runner.budget.waived) / context.run_examples, "runs")
    charts.draw_conclusion(out, verdict, search, basis or "loss")
    return LrSearchResult(
        verdict=verdict, search=search, allowance=allowance, warm_up=warm_up, clip=clip, basis=basis
    )
