"""Present the advised run as settings with reasons, and as lines of PyTorch."""

from trainprobe.engine.schedules import warmup_steps
from trainprobe.probes import recipe_code
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.plan import AdvisedRun
from trainprobe.probes.lr_search.report import decay_gain
from trainprobe.probes.lr_search.search import DECAY
from trainprobe.reporting.events import Confidence, Recipe, RecipeSetting
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number


def recipe_of(
    plan: AdvisedRun, context: ProbeContext, fit: Fit | None, weight_decay: float | None
) -> Recipe:
    per_device, passes = plan.batch.split(plan.world_size)
    seconds = memory = None
    if fit:
        size = per_device * context.replicas  # the timings are of batches over all probed ranks
        timing = min(fit.timings, key=lambda timing: abs(timing.batch_size - size))
        seconds = plan.steps * passes * timing.seconds * size / timing.batch_size
        enough = (t.peak_memory for t in fit.timings if t.batch_size >= size)
        memory = next(enough, None)
    return Recipe(
        stage=context.out.stage,
        settings=[
            _lr_setting(plan, context),
            *_batch_settings(plan, context),
            *_schedule_settings(plan),
            _clip_setting(plan, context),
        ],
        code=_code(plan, context, weight_decay),
        seconds=seconds,
        memory_bytes=memory,
    )


def _confidence(plan: AdvisedRun) -> Confidence:
    """Return the confidence in a change to any setting other than the learning rate."""
    return "high" if plan.comparison or plan.search.verdict.measured else "medium"


def _lr_setting(plan: AdvisedRun, context: ProbeContext) -> RecipeSetting:
    baseline_lr, verdict = context.trainer.rates.baseline, plan.search.verdict
    if plan.lr == baseline_lr:
        return RecipeSetting(name="lr", value=baseline_lr, reason="Unchanged.")
    reason = f"Your peak learning rate is {number(baseline_lr)}."
    if verdict.diverged_at and plan.batch.speedup == 1:
        reason += f" A trial at {number(verdict.diverged_at)} ended worse than no training."
    if plan.adds_decay:
        reason += f" To keep your schedule and length, try {number(plan.plain_lr)}."
    return RecipeSetting(
        name="lr", value=plan.lr, reason=reason, confidence=verdict.confidence or "low"
    )


def _batch_settings(plan: AdvisedRun, context: ProbeContext) -> list[RecipeSetting]:
    batch, (per_device, passes) = plan.batch, plan.batch.split(plan.world_size)
    confidence = None if batch.total == context.step_examples else _confidence(plan)
    settings = [
        RecipeSetting(
            name="batch_size", value=batch.total, reason=batch.reason, confidence=confidence
        )
    ]
    is_baseline_micro_batch = per_device * context.replicas == context.batch_size
    split: Confidence | None = None if is_baseline_micro_batch else "high"
    if plan.world_size > 1 or passes > 1:
        reason = (
            f"The global batch, divided among {plan.world_size} GPUs."
            if plan.world_size > 1
            else "The examples in one forward pass."
        )
        settings.append(
            RecipeSetting(
                name="per_gpu_batch_size", value=per_device, reason=reason, confidence=split
            )
        )
    if passes > 1:
        reason = "Micro-batches in each optimizer step."
        settings.append(
            RecipeSetting(name="accumulation", value=passes, reason=reason, confidence=split)
        )
    reason = f"Covers the run's {context.run_examples:,} examples"
    reason += "." if context.is_length_known else ", a length that was assumed."
    confidence = confidence if context.is_length_known else "low"
    if plan.steps < plan.plain_steps:
        reason, confidence = f"Your run of {plan.plain_steps:,} steps overfits.", _confidence(plan)
    return [
        *settings,
        RecipeSetting(name="steps", value=plan.steps, reason=reason, confidence=confidence),
    ]


def _schedule_settings(plan: AdvisedRun) -> list[RecipeSetting]:
    warmup = warmup_steps(plan.steps)
    if plan.adds_decay:
        confidence, reason = _confidence(plan), "Decays to 0 at the last step."
        if not (plan.search.verdict.measured or plan.search.verdict.steps):
            reason += f" {decay_gain()}"
        why_warm_up = "The trials also used a warm-up."
        return [
            RecipeSetting(name="schedule", value=DECAY, reason=reason, confidence=confidence),
            RecipeSetting(
                name="warmup_steps", value=warmup, reason=why_warm_up, confidence=confidence
            ),
        ]
    reason = "Yours, or the default if you set none." if plan.schedule == "cosine" else "Unchanged."
    settings = [RecipeSetting(name="schedule", value=plan.schedule, reason=reason)]
    if plan.plain_warmup_steps:
        reason = {
            "needed": "Needed: without it, the loss spiked.",
            "optional": "The trials used it, though starting without it did no harm.",
            None: "The trials used it. Training without it was not tested.",
        }[plan.search.warm_up]
        settings.append(RecipeSetting(name="warmup_steps", value=warmup, reason=reason))
    return settings


def _clip_setting(plan: AdvisedRun, context: ProbeContext) -> RecipeSetting:
    if plan.clip == context.trainer.workload.clip:
        return RecipeSetting(name="clip", value=plan.clip, reason="Unchanged.")
    reason = "The gradient norm spiked in the best trial. Most steps are below this threshold."
    return RecipeSetting(name="clip", value=plan.clip, reason=reason, confidence="medium")


def _code(plan: AdvisedRun, context: ProbeContext, weight_decay: float | None) -> str:
    per_device, passes = plan.batch.split(plan.world_size)
    schedule, peak = plan.schedule, plan.lr
    lines = recipe_code.imports(schedule)
    lines.append(
        f"batch_size, steps = {per_device}, {plan.steps}"
        + "  # on each GPU" * (plan.world_size > 1)
    )
    if passes > 1:
        lines.append(f"accumulation = {passes}  # batches in each step")
    if plan.clip is not None:
        lines.append(recipe_code.clip_line(plan.clip))
    lines += recipe_code.lr_lines(context.trainer, peak)
    if weight_decay is not None:
        lines.append(f"# The learning rate was found with weight_decay={weight_decay:g}.")
    warmup = warmup_steps(plan.steps)
    lines += recipe_code.schedule_lines(context.trainer, schedule, plan.steps, warmup)
    return "\n".join(lines)
