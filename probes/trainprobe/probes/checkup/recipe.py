"""The checkup's conclusions as settings with reasons, and as lines of PyTorch."""

from dataclasses import dataclass

from trainprobe.engine.schedules import WARMUP_SHARE
from trainprobe.probes import recipe_code
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.batch_size import BatchChoice
from trainprobe.probes.lr_search.probe import Result
from trainprobe.probes.lr_search.report import band, decay_gain, why_kept
from trainprobe.reporting.events import Confidence, Recipe, Setting
from trainprobe.trials.context import ProbeContext
from trainprobe.words import chance, number


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the stages have settled."""

    #: The peak for the workload's own `schedule`.
    lr: float
    #: The peak for a cosine decay, if the recipe adds one.
    decayed_lr: float | None
    batch: BatchChoice
    search: Result
    clip: float | None
    schedule: str
    world_size: int
    steps: int
    #: The search's answer blew up when it was tried again, or lost to the user's over a whole run.
    was_lowered: bool = False
    was_rejected: bool = False

    @property
    def warmup_steps(self) -> int | None:
        return _warmup_steps(self.steps) if self.schedule in recipe_code.DECAYS else None

    @property
    def confidence(self) -> Confidence:
        return "low" if self.was_lowered else self.search.verdict.confidence or "low"

    def is_unchanged(self, context: ProbeContext) -> bool:
        own = (context.trainer.rates.own, None, context.step_examples)
        return (self.lr, self.decayed_lr, self.batch.total) == own


def _warmup_steps(steps: int) -> int:
    return max(1, round(WARMUP_SHARE * steps))


def recipe_of(
    plan: Plan, context: ProbeContext, fit: Fit | None, weight_decay: float | None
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
            _rate(plan, context),
            *_batch(plan, context),
            *_schedule(plan),
            _clip(plan, context),
        ],
        code=_code(plan, context, weight_decay),
        seconds=seconds,
        memory_bytes=memory,
    )


def _rate(plan: Plan, context: ProbeContext) -> Setting:
    verdict, odds = plan.search.verdict, plan.search.verdict.chance_to_beat_own
    if plan.was_rejected:
        reason = "Yours. Over a whole run, the search's answer did no better."
        return Setting(name="lr", value=plan.lr, reason=reason, confidence="medium")
    if plan.was_lowered:
        reason = "A quarter of the search's answer, which blew up when it was tried again."
        peak = plan.decayed_lr or plan.lr
        return Setting(name="lr", value=peak, reason=reason, confidence="low")
    if plan.decayed_lr:
        reason = f"The peak of the decay, predicted from trials of {verdict.trial_steps:,} steps."
        reason += f" With no decay, use {number(plan.lr)}."
        return Setting(name="lr", value=plan.decayed_lr, reason=reason, confidence=plan.confidence)
    is_own_size = plan.batch.total == context.step_examples
    if verdict.is_kept:
        scaled = "" if is_own_size else ", scaled by the square root of the batch size"
        reason = f"Yours{scaled}: {why_kept(verdict)}."
    else:
        reason = f"The peak rate, predicted from trials of {verdict.trial_steps:,} steps."
        reason += (
            f" The chance that it beats yours is {chance(odds)}." if odds and is_own_size else ""
        )
    if verdict.lr_low and verdict.lr_high:
        reason += f" {band(verdict.lr_low, verdict.lr_high)}"
    if verdict.diverged_at:
        reason += f" A trial at {number(verdict.diverged_at)} blew up."
    return Setting(name="lr", value=plan.lr, reason=reason, confidence=plan.confidence)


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
    is_assumed = any(finding.code == "script_length_assumed" for finding in context.known)
    given = context.trainer.workload.steps is not None and not is_assumed
    reason = f"For the run's {context.run_examples:,} examples" + (
        "." if given else ", which were assumed."
    )
    return [
        *settings,
        Setting(
            name="steps", value=plan.steps, reason=reason, confidence="high" if given else "low"
        ),
    ]


def _schedule(plan: Plan) -> list[Setting]:
    if plan.decayed_lr:
        reason, rising = f"A decay to 0 at the last step. {decay_gain()}", _warmup_steps(plan.steps)
        return [
            Setting(name="schedule", value="cosine", reason=reason, confidence="medium"),
            Setting(
                name="warmup_steps", value=rising, reason="Before the decay.", confidence="medium"
            ),
        ]
    whose = "Yours, or else the default" if plan.schedule == "cosine" else "Yours"
    reason = f"{whose}. Every trial followed it."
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
    elif not context.trainer.can.raw_gradients:
        reason = "Not tested: the training takes its own step, which hides its gradients."
        return Setting(name="clip", value=None, reason=reason, confidence="low")
    elif plan.clip is None:
        reason = "Yours." if plan.was_rejected else "The gradient did not spike in the best trial."
    else:
        reason = "The gradient spiked in the best trial. This leaves most steps alone."
    return Setting(name="clip", value=plan.clip, reason=reason, confidence="medium")


def _code(plan: Plan, context: ProbeContext, weight_decay: float | None) -> str:
    per_device, passes = plan.batch.split(plan.world_size)
    schedule, peak = ("cosine", plan.decayed_lr) if plan.decayed_lr else (plan.schedule, plan.lr)
    lines = recipe_code.imports(schedule)
    lines.append(
        f"batch_size, steps = {per_device}, {plan.steps}"
        + "  # on each GPU" * (plan.world_size > 1)
    )
    if passes > 1:
        lines.append(f"accumulation = {passes}  # batches in each step")
    if plan.clip is not None:
        lines.append(recipe_code.clip_line(plan.clip))
    lines += recipe_code.rate_lines(context.trainer, peak)
    if weight_decay is not None:
        lines.append(f"# The rate was found with weight_decay={weight_decay:g}.")
    rising = _warmup_steps(plan.steps)
    lines += recipe_code.schedule_lines(context.trainer, schedule, plan.steps, rising)
    return "\n".join(lines)
