"""The checkup's values and its summary, which keeps what was measured apart from the predicted."""

import math
from dataclasses import replace

from trainprobe.options.checkup import Checkup
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.batch_size import own_batch
from trainprobe.probes.checkup.recipe import Plan, recipe_of
from trainprobe.probes.lr_search import wording
from trainprobe.probes.lr_search.verdict import Verdict
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number


def say_so_far(out: Reporter, context: ProbeContext, verdict: Verdict) -> None:
    out.value("lr", verdict.plain_lr or verdict.lr)
    out.summary(wording.so_far(verdict, context))


def conclude(options: Checkup, context: ProbeContext, plan: Plan, fit: Fit | None) -> None:
    summary, gain, action = _summary(plan, context), plan.search.verdict.gain, "change"
    if seen := plan.comparison:
        gain = (seen.yours - seen.recipe) / abs(seen.yours or 1)
        is_faster = plan.steps < context.schedule.steps
        if seen.is_lost or not (seen.is_won or is_faster):
            if not math.isfinite(seen.yours):
                give_no_recipe(
                    context, "Cannot tell: in full, your settings and the recipe blew up."
                )
                return
            outcome = "beat" if seen.is_lost else "did as well as"
            summary = f"Keep your settings: trained in full, they {outcome} {_described(plan)}."
            plan, gain, action = _own_plan(context, plan, fit), None, "keep"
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


def give_no_recipe(context: ProbeContext, summary: str) -> None:
    context.out.value("lr", None)
    context.out.value("batch_size", None)
    context.out.summary(summary)


def _summary(plan: Plan, context: ProbeContext) -> str:
    result = plan.search
    if seen := plan.comparison:
        return f"Use {_described(plan)}. {wording.ended_at(seen.basis, seen.recipe, seen.yours)}"
    if plan.batch.speedup > 1:
        why = f"The run should be {plan.batch.speedup:.1f}x as fast, and end no worse for that."
        if not result.verdict.is_kept:
            why += f" {wording.evidence(result.verdict, result.basis or 'loss')}"
        return f"Use {_described(plan)}. {why}"
    if result.verdict.action == "keep" and plan.is_unchanged(context):
        yours = f"your settings, with the learning rate of {number(plan.lr)}"
        return result.headline.replace(f"your learning rate of {number(plan.lr)}", yours, 1)
    return result.headline


def _described(plan: Plan) -> str:
    batches = f", in batches of {plan.batch.total:,}" * (plan.batch.speedup > 1)
    steps = plan.steps if plan.steps < plan.plain_steps else None
    return wording.change(replace(plan.search.verdict, lr=plan.lr, steps=steps)) + batches


def _own_plan(context: ProbeContext, plan: Plan, fit: Fit | None) -> Plan:
    own, steps = context.trainer.rates.own, context.schedule.steps
    return replace(
        plan,
        lr=own,
        plain_lr=own,
        adds_decay=False,
        batch=own_batch(context, fit, plan.world_size),
        clip=context.trainer.workload.clip,
        steps=steps,
        plain_steps=steps,
    )
