"""The checkup's conclusions as settings with reasons, and as lines of PyTorch."""

from dataclasses import dataclass

from trainprobe.engine.schedules import WARMUP_SHARE
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.batch_size import BatchChoice
from trainprobe.probes.lr_search.probe import Result
from trainprobe.reporting.events import Recipe, Setting
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

# The shapes of `schedules.SHAPES`, as source text.
_DECAYS = {
    "cosine": "(1 + math.cos(math.pi * done)) / 2",
    "linear": "1 - done",
    "constant": "1.0",
    "wsd": "min(1.0, (1 - done) / 0.2)",
}


@dataclass
class Plan:
    """What the stages have settled. The comparison may still change the rate and the schedule."""

    lr: float
    batch: BatchChoice
    search: Result
    clip: float | None
    schedule: str
    world_size: int
    steps: int
    was_lowered: bool = False

    @property
    def warmup_steps(self) -> int | None:
        return max(1, round(WARMUP_SHARE * self.steps)) if self.schedule in _DECAYS else None


def recipe_of(
    plan: Plan, context: ProbeContext, fit: Fit | None, weight_decay: float | None
) -> Recipe:
    per_device, passes = plan.batch.split(plan.world_size)
    seconds = memory = None
    if fit:
        timing = min(fit.timings, key=lambda timing: abs(timing.batch_size - per_device))
        seconds = plan.steps * passes * timing.seconds * per_device / timing.batch_size
        enough = (t.peak_memory for t in fit.timings if t.batch_size >= per_device)
        memory = next(enough, None)
    return Recipe(
        stage=context.out.stage,
        settings=[
            _rate(plan),
            *_batch(plan, context),
            *_schedule(plan, context),
            _clip(plan, context),
        ],
        code=_code(plan, context, weight_decay),
        seconds=seconds,
        memory_bytes=memory,
    )


def _rate(plan: Plan) -> Setting:
    verdict = plan.search.verdict
    if plan.was_lowered:
        reason = "A quarter of the search's answer, which blew up when it was tried again."
        return Setting(name="lr", value=plan.lr, reason=reason, confidence="low")
    reason = f"The peak rate, from trials of {verdict.trial_steps:,} steps at this batch size."
    if verdict.lr_low and verdict.lr_high:
        reason += f" From {number(verdict.lr_low)} to {number(verdict.lr_high)} is near the best."
    if verdict.diverged_at:
        reason += f" A trial at {number(verdict.diverged_at)} blew up."
    return Setting(name="lr", value=plan.lr, reason=reason, confidence=verdict.confidence or "low")


def _batch(plan: Plan, context: ProbeContext) -> list[Setting]:
    batch, (per_device, passes) = plan.batch, plan.batch.split(plan.world_size)
    settings = [
        Setting(
            name="batch_size", value=batch.total, reason=batch.reason, confidence=batch.confidence
        )
    ]
    if plan.world_size > 1 or passes > 1:
        reason = (
            f"The global batch, over {plan.world_size} GPUs."
            if plan.world_size > 1
            else "What one pass takes."
        )
        settings.append(
            Setting(name="per_gpu_batch_size", value=per_device, reason=reason, confidence="high")
        )
    if passes > 1:
        reason = "Passes in each step, to make up the batch."
        settings.append(
            Setting(name="accumulation", value=passes, reason=reason, confidence="high")
        )
    given = context.trainer.workload.steps is not None
    reason = f"For the run's {context.run_examples:,} examples" + (
        "." if given else ", which were assumed."
    )
    return [
        *settings,
        Setting(
            name="steps", value=plan.steps, reason=reason, confidence="high" if given else "low"
        ),
    ]


def _schedule(plan: Plan, context: ProbeContext) -> list[Setting]:
    kept = plan.schedule == context.schedule.name
    reason = (
        "The workload's, or else the default. Every trial followed it."
        if kept
        else "It beat your constant rate on the same examples."
    )
    settings = [Setting(name="schedule", value=plan.schedule, reason=reason, confidence="medium")]
    if plan.warmup_steps:
        reason = {
            "needed": "Needed: starting at the peak rate threw the loss up.",
            "optional": "A start at the peak rate did no harm, but the rate was found with this.",
            None: "The rate was found with this. Going without was not tested.",
        }[plan.search.warm_up]
        warmup = Setting(
            name="warmup_steps",
            value=plan.warmup_steps,
            reason=reason,
            confidence="high" if plan.search.warm_up == "needed" else "medium",
        )
        settings.append(warmup)
    return settings


def _clip(plan: Plan, context: ProbeContext) -> Setting:
    if context.trainer.workload.clip is not None:
        reason = "Yours. Every trial used it."
    elif plan.clip is None:
        reason = "No spike of the gradient was seen in the best trial."
    else:
        reason = "The gradient spiked in the best trial. This leaves most steps alone."
    return Setting(name="clip", value=plan.clip, reason=reason, confidence="medium")


def _code(plan: Plan, context: ProbeContext, weight_decay: float | None) -> str:
    per_device, passes = plan.batch.split(plan.world_size)
    several = len(context.trainer.optimizers) > 1
    rates = ", ".join(f"{rate:.3g}" for rate in context.trainer.rates.per_group(plan.lr))
    groups = (
        "[g for o in optimizers for g in o.param_groups]" if several else "optimizer.param_groups"
    )
    lines = ["import math"] * (plan.schedule == "cosine") + ["import torch", ""]
    lines.append(
        f"batch_size, steps = {per_device}, {plan.steps}"
        + "  # on each GPU" * (plan.world_size > 1)
    )
    if passes > 1:
        lines.append(f"accumulation = {passes}  # batches in each step")
    if plan.clip is not None:
        lines.append(f"clip = {plan.clip:.3g}  # for torch.nn.utils.clip_grad_norm_")
    lines += [
        f"for group, lr in zip({groups}, [{rates}]):",
        '    group["lr"] = group["initial_lr"] = lr',
    ]
    if weight_decay is not None:
        lines.append(f"# The rate was found with weight_decay={weight_decay:g}.")
    if not (rising := plan.warmup_steps):
        return "\n".join([*lines, "# Then make your own scheduler, with this rate as its peak."])
    scheduler = "torch.optim.lr_scheduler.LambdaLR"
    lines += [
        "",
        "def shape(step):",
        f"    done = (step - {rising}) / {max(1, plan.steps - rising)}",
        f"    return (step + 1) / {rising} if step < {rising} else {_DECAYS[plan.schedule]}",
        "",
        f"schedulers = [{scheduler}(o, shape) for o in optimizers]  # step them after each step"
        if several
        else f"scheduler = {scheduler}(optimizer, shape)  # step it after each step",
    ]
    return "\n".join(lines)
