"""The peak rate for the real run, from trainings that each hold its whole schedule.

`allowance` says how much to spend, `search` picks the trials, `verdict` carries what they show to
the real run, and `report` words it.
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
from trainprobe.probes.lr_search import charts, overfitting, report, wording
from trainprobe.probes.lr_search.advice import Clip, NormObserver, WarmUp, check_warm_up, clip_for
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.procedure import find_rate, wants_decay, wants_long_trial
from trainprobe.probes.lr_search.search import Search
from trainprobe.probes.lr_search.verdict import Verdict
from trainprobe.trials.budget import Budget
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.evaluator import Basis
from trainprobe.trials.live import LiveRunner
from trainprobe.trials.trial import TrialSpec

#: Held-out examples for one trial, however long it is.
MOST_SCORED = 4096
# A budget of fewer steps than this has no room for timing them.
_WORTH_TIMING = 100


@dataclass(frozen=True, kw_only=True)
class Result:
    """For a probe that builds on this one."""

    verdict: Verdict
    search: Search
    allowance: Allowance
    warm_up: WarmUp | None
    clip: Clip | None
    basis: Basis | None

    @property
    def reading(self) -> Reading | None:
        return self.search.reading()

    @property
    def headline(self) -> str:
        return wording.headline(self.verdict, self.search, self.allowance, self.basis or "loss")


def run(options: LrSearch, context: ProbeContext) -> Result:
    out, meter = context.out, meter_for(options, context)
    allowance = allowance_for(options, context)
    out.summary(wording.plan(allowance))

    def say_so_far(verdict: Verdict) -> None:
        for name in ("lr", "lr_low", "lr_high", "confidence"):
            out.value(name, getattr(verdict, name))
        out.summary(wording.so_far(verdict, context))

    allowance = allowance.after(meter.spent / context.run_examples, meter.seconds_left)
    result = search_rate(options, context, allowance, say_so_far)
    out.value("spent", meter.spent / context.run_examples, "runs")
    out.summary(result.headline)
    return result


def meter_for(options: LrSearch | Checkup, context: ProbeContext) -> Budget:
    """It counts the work and the time from now on."""
    seconds = options.max_seconds or math.inf
    return Budget(context.trainer.usage, math.inf, seconds, context.example_count)


def allowance_for(
    options: LrSearch | Checkup, context: ProbeContext, *, timed: bool = True
) -> Allowance:
    steps, seconds = context.schedule.steps, options.max_seconds or math.inf
    most, run_seconds = (options.max_steps or math.inf) / steps, 0.0
    if timed and min(options.budget or math.inf, most) * steps >= _WORTH_TIMING:
        spec = TrialSpec(examples=min(max(steps // 200, 3), 10) * context.step_examples, lr=0.0)
        runner = LiveRunner(context, seconds=seconds, curves=None)
        run_seconds = steps * runner.run(spec, "a few steps, to time them").seconds
    return Allowance.of(
        options.budget,
        most=most,
        seconds=seconds,
        run_seconds=run_seconds,
        may_be_whole=context.is_length_known and not context.trains_more_later,
    )


def search_runner(context: ProbeContext, examples: float, seconds: float = math.inf) -> LiveRunner:
    """The same for a search and for the free slots that help it."""
    observer = partial(NormObserver, context.trainer)
    return LiveRunner(context, examples, seconds, observer=observer, most_scored=MOST_SCORED)


def search_rate(
    options: LrSearch | Checkup,
    context: ProbeContext,
    allowance: Allowance,
    on_verdict: Callable[[Verdict], None],
    own_lr: float | None = None,
) -> Result:
    """`on_verdict` hears each answer on the way. `own_lr` stands in for the workload's rate, where
    that was meant for another batch size. For a checkup, it may add a decay or shorten the run."""
    out, workload, model = context.out, context.trainer.workload, shipped_model()
    context.note_assumed_length()
    charts.draw_live(out)
    facts = replace(facts_of(context), own_lr=own_lr or context.trainer.rates.own)
    runner = search_runner(context, allowance.total * context.run_examples, allowance.seconds)
    runner.budget.is_strict = bool(options.budget or options.max_steps)
    runner.call_helpers(min(allowance.expected * allowance.run_seconds, allowance.seconds))
    has_held_out_loss = context.trainer.can.evaluation and not workload.score
    is_checkup, is_suspect = isinstance(options, Checkup), overfitting.is_suspect(model, facts)
    may_shorten = is_checkup and has_held_out_loss and context.is_length_known
    may_shorten = may_shorten and wants_long_trial(model, facts, allowance)
    short = allowance.sparing(overfitting.COST * may_shorten)
    search = Search(
        runner,
        facts,
        short.planned * context.run_examples,
        short.short * context.run_examples,
        # A checkpoint has seen the training data, and the user's own score outranks any loss.
        always_held_out=options.checkpoint is not None or workload.score is not None,
        adds_decay=is_checkup and workload.hooks.has_known_end and wants_decay(model, facts),
        on_trial=partial(charts.draw_trial, out, "attempts"),
    )

    def pass_on(verdict: Verdict) -> None:
        if verdict.lr_low and not context.trains_more_later:
            on_verdict(verdict)

    # A whole run's training loss would favour the rate that overfits most.
    is_blind = not (context.trainer.can.evaluation or workload.score)
    is_whole = allowance.is_whole and not (is_blind and is_suspect)
    verdict = find_rate(
        model,
        search,
        is_whole=is_whole,
        may_end_early=not allowance.budget,
        may_shorten=may_shorten,
        on_verdict=pass_on,
    )
    runner.dismiss_helpers()
    if not search.spent:  # no trial fitted, but a workload that cannot train should still say so
        runner.run(TrialSpec(examples=context.step_examples, lr=0.0), "one step")

    warm_up = clip = basis = None
    if verdict.lr and (rung := search.deciding):
        best, steps = rung.trials[rung.best], search.rungs[0].steps
        warm_up = check_warm_up(runner, verdict.lr, steps, context.step_examples, best.losses)
        clip = clip_for(best.measured) if workload.clip is None else None
        basis = runner.evaluator(search.spec(rung.steps).score_examples).basis
        if not verdict.measured and (basis == "score" or best.score <= 0):
            verdict = replace(verdict, gain=None)  # it is predicted as a share of a positive loss
    if context.trains_more_later and verdict.confidence:
        verdict = replace(verdict, confidence="low")
    elif is_blind and facts.passes > 1 and verdict.confidence == "high":
        verdict = replace(verdict, confidence="medium")

    remedy = wording.remedy(search, allowance)
    report.explain(out, verdict, search, remedy)
    report.advise(context, verdict, warm_up, clip)
    if facts.orderings and not verdict.measured:
        report.note_finished_runs(out, context.finished_runs, is_used=bool(verdict.forecast))
        charts.draw_finished(out, context.finished_runs)
    if basis and basis != "score" and workload.score:
        report.note_costly_score(out, basis, remedy)
    report.publish(context, verdict, warm_up, clip)
    out.value("spent", (search.spent + runner.budget.excused) / context.run_examples, "runs")
    charts.draw_conclusion(out, verdict, search, basis or "loss")
    return Result(
        verdict=verdict, search=search, allowance=allowance, warm_up=warm_up, clip=clip, basis=basis
    )
