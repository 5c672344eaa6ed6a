"""Report the checkup's values and summary, and withdraw a recipe that lost in a full run."""

import math
from dataclasses import replace

from trainprobe.options.checkup import Checkup
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.batch_size import baseline_batch
from trainprobe.probes.checkup.plan import AdvisedRun
from trainprobe.probes.checkup.recipe import recipe_of
from trainprobe.probes.lr_search import summaries
from trainprobe.probes.lr_search.verdict import LrVerdict
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number


def report_interim(out: Reporter, context: ProbeContext, verdict: LrVerdict) -> None:
    out.value("lr", verdict.plain_lr or verdict.lr)
    out.summary(summaries.so_far(verdict, context))


def conclude(options: Checkup, context: ProbeContext, plan: AdvisedRun, fit: Fit | None) -> None:
    summary, gain, action = _summary(plan, context), plan.search.verdict.gain, "change"
    if comparison := plan.comparison:
        gain = (comparison.baseline - comparison.recipe) / abs(comparison.baseline or 1)
        is_faster = plan.steps < context.schedule.steps
        if comparison.is_lost or not (comparison.is_won or is_faster):
            if not math.isfinite(comparison.baseline):
                report_no_recipe(
                    context,
                    "Cannot tell: in full runs, both your settings and the recipe diverged.",
                )
                return
            outcome = "beat" if comparison.is_lost else "did as well as"
            summary = f"Keep your settings: in a full run, they {outcome} {_describe(plan)}."
            plan, gain, action = _baseline_plan(context, plan, fit), None, "keep"
    elif plan.batch.speedup == 1:
        action = plan.search.verdict.action

    out, (per_device, passes) = context.out, plan.batch.split(plan.world_size)
    out.value("verdict", action)
    out.value("gain", gain, "share")
    out.value("lr", plan.plain_lr)
    if plan.adds_decay:
        out.value("decayed_lr", plan.lr)
    if plan.steps < plan.plain_steps:
        out.value("decayed_steps", plan.steps)
    out.value("batch_size", plan.batch.total, "examples")
    out.value("per_gpu_batch_size", per_device, "examples")
    out.value("accumulation", passes)
    out.value("steps", plan.plain_steps)
    out.value("warmup_steps", plan.plain_warmup_steps)
    out.value("schedule", plan.plain_schedule)
    out.value("clip", plan.clip)
    out.emit(recipe_of(plan, context, fit, options.weight_decay))
    out.summary(summary)


def report_no_recipe(context: ProbeContext, summary: str) -> None:
    context.out.value("lr", None)
    context.out.value("batch_size", None)
    context.out.summary(summary)


def _summary(plan: AdvisedRun, context: ProbeContext) -> str:
    result = plan.search
    if comparison := plan.comparison:
        why = summaries.compare_full_runs(comparison.basis, comparison.recipe, comparison.baseline)
        return f"Use {_describe(plan)}. {why}"
    if plan.batch.speedup > 1:
        why = f"The run should be {plan.batch.speedup:.1f}x as fast, and its final loss no worse."
        if not result.verdict.is_kept:
            why += f" {summaries.evidence(result.verdict, result.basis or 'loss')}"
        return f"Use {_describe(plan)}. {why}"
    if result.verdict.action == "keep" and plan.is_unchanged(context):
        kept = f"your settings, with a learning rate of {number(plan.lr)}"
        return result.headline.replace(f"your learning rate of {number(plan.lr)}", kept, 1)
    return result.headline


def _describe(plan: AdvisedRun) -> str:
    batches = f", in batches of {plan.batch.total:,}" * (plan.batch.speedup > 1)
    steps = plan.steps if plan.steps < plan.plain_steps else None
    return (
        summaries.describe_change(replace(plan.search.verdict, lr=plan.lr, steps=steps)) + batches
    )


def _baseline_plan(context: ProbeContext, plan: AdvisedRun, fit: Fit | None) -> AdvisedRun:
    lr, steps = context.trainer.rates.baseline, context.schedule.steps
    return replace(
        plan,
        lr=lr,
        plain_lr=lr,
        adds_decay=False,
        batch=baseline_batch(context, fit, plan.world_size),
        clip=context.trainer.workload.clip,
        steps=steps,
        plain_steps=steps,
    )
