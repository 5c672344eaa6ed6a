"""The checkup's values and its summary, which keeps what was measured apart from the predicted."""

from dataclasses import replace

from trainprobe.options.checkup import Checkup
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.batch_size import choose_batch
from trainprobe.probes.checkup.comparison import Winner
from trainprobe.probes.checkup.recipe import Plan, recipe_of
from trainprobe.probes.lr_search.report import why_kept
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

_EVIDENCE: dict[Winner | None, str] = {
    "recipe": "Trained in full, it ended at a lower loss than your settings.",
    "tie": "Trained in full, it ended as well as your settings, in fewer steps.",
    None: "That is predicted from short trials; the `verify` option trains it in full.",
}


def conclude(
    options: Checkup, context: ProbeContext, plan: Plan, fit: Fit | None, winner: Winner | None
) -> None:
    is_faster = plan.batch.total > context.step_examples
    if winner == "yours" or (winner == "tie" and not is_faster):
        outcome = "beat" if winner == "yours" else "did as well as"
        summary = f"Keep your settings: trained in full, they {outcome} {_described(plan)}."
        plan = _own_plan(context, plan, fit)
    elif plan.is_unchanged(context):
        reason = why_kept(plan.search.verdict)
        summary = f"Keep your settings, with the learning rate of {number(plan.lr)}: {reason}."
    elif plan.decayed_lr and not winner and replace(plan, decayed_lr=None).is_unchanged(context):
        verb = "Unsure: try" if plan.confidence == "low" else "Add"
        summary = (
            f"{verb} a cosine decay, from a peak learning rate of {number(plan.decayed_lr)}. "
            f"{_EVIDENCE[None]} With no decay, keep your rate of {number(plan.lr)}."
        )
    else:
        verb = "Unsure: try" if plan.confidence == "low" and not winner else "Train with"
        plain = _described(plan if winner else replace(plan, decayed_lr=None))
        summary = f"{verb} {plain}, for {plan.steps:,} steps. {_EVIDENCE[winner]}"
        if plan.decayed_lr and winner:
            summary += f" With no decay, use {number(plan.lr)}, which was not trained in full."
        elif plan.decayed_lr:
            summary += f" If you add a cosine decay, as advised, use {number(plan.decayed_lr)}."

    out, (per_device, passes) = context.out, plan.batch.split(plan.world_size)
    out.value("lr", plan.lr)
    if plan.decayed_lr:
        out.value("decayed_lr", plan.decayed_lr)
    out.value("batch_size", plan.batch.total, "examples")
    out.value("per_gpu_batch_size", per_device, "examples")
    out.value("accumulation", passes)
    out.value("steps", plan.steps)
    out.value("warmup_steps", plan.warmup_steps)
    out.value("schedule", plan.schedule)
    out.value("clip", plan.clip)
    out.emit(recipe_of(plan, context, fit, options.weight_decay))
    out.summary(summary)


def give_no_recipe(context: ProbeContext, summary: str) -> None:
    context.out.value("lr", None)
    context.out.value("batch_size", None)
    context.out.summary(summary)


def _described(plan: Plan) -> str:
    rate = "a cosine decay from a" if plan.decayed_lr else "a"
    peak = number(plan.decayed_lr or plan.lr)
    return f"{rate} peak learning rate of {peak} and batches of {plan.batch.total:,}"


def _own_plan(context: ProbeContext, plan: Plan, fit: Fit | None) -> Plan:
    batch = choose_batch(context, fit, None, plan.world_size)
    return replace(
        plan,
        lr=context.trainer.rates.own,
        decayed_lr=None,
        batch=replace(batch, reason="Yours."),
        clip=context.trainer.workload.clip,
        steps=context.schedule.steps,
        was_rejected=True,
    )
