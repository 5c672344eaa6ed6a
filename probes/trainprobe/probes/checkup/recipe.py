"""The checkup's conclusions as settings with reasons, and as lines of PyTorch."""

from dataclasses import dataclass, replace
from typing import Self

from trainprobe.engine.schedules import warmup_steps
from trainprobe.probes import recipe_code
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.checkup.batch_size import BatchChoice
from trainprobe.probes.lr_search.probe import Result
from trainprobe.probes.lr_search.report import decay_gain
from trainprobe.probes.lr_search.search import DECAY
from trainprobe.reporting.events import Confidence, Recipe, Setting
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

_RAMP = "A ramp up to the peak, as the trials had."


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The final scores of two whole runs. A tie is neither won nor lost."""

    recipe: float
    yours: float
    is_won: bool
    is_lost: bool
    basis: str


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The run that the stages have settled on."""

    lr: float
    adds_decay: bool
    steps: int
    batch: BatchChoice
    clip: float | None
    #: For a user who keeps the workload's schedule, and all of its examples.
    plain_lr: float
    plain_steps: int
    plain_schedule: str
    world_size: int
    search: Result
    comparison: Comparison | None = None

    @classmethod
    def of(cls, result: Result, batch: BatchChoice, context: ProbeContext, world_size: int) -> Self:
        verdict, steps = result.verdict, result.search.facts.steps
        assert verdict.lr
        spiking = result.clip.threshold if result.clip and not verdict.is_kept else None
        return cls(
            lr=verdict.lr,
            adds_decay=verdict.adds_decay,
            steps=verdict.steps or steps,
            batch=batch,
            clip=context.trainer.workload.clip or spiking,
            plain_lr=verdict.plain_lr or verdict.lr,
            plain_steps=steps,
            plain_schedule=context.schedule.name,
            world_size=world_size,
            search=result,
        )

    def at(self, batch: BatchChoice, rate_factor: float) -> Self:
        """The same examples in larger batches."""
        lr, plain_lr = (float(f"{rate_factor * rate:.3g}") for rate in (self.lr, self.plain_lr))
        steps = round(self.steps * self.batch.total / batch.total)
        return replace(self, batch=batch, lr=lr, plain_lr=plain_lr, steps=steps, plain_steps=steps)

    @property
    def schedule(self) -> str:
        return DECAY if self.adds_decay else self.plain_schedule

    @property
    def plain_warmup_steps(self) -> int | None:
        has_one = self.plain_schedule in recipe_code.DECAYS
        return warmup_steps(self.plain_steps) if has_one else None

    def is_unchanged(self, context: ProbeContext) -> bool:
        own = (context.trainer.rates.own, False, context.step_examples)
        return (self.lr, self.adds_decay, self.batch.total) == own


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


def _confidence(plan: Plan) -> Confidence:
    """In a change other than the rate's, for which `confidence` speaks of being near the best."""
    return "high" if plan.comparison or plan.search.verdict.measured else "medium"


def _rate(plan: Plan, context: ProbeContext) -> Setting:
    own, verdict = context.trainer.rates.own, plan.search.verdict
    if plan.lr == own:
        return Setting(name="lr", value=own, reason="Yours.")
    reason = f"Yours peaks at {number(own)}."
    if verdict.diverged_at and plan.batch.speedup == 1:
        reason += f" A trial at {number(verdict.diverged_at)} ended worse than no training."
    if plan.adds_decay:
        reason += f" With your own schedule and length, a guess is {number(plan.plain_lr)}."
    return Setting(name="lr", value=plan.lr, reason=reason, confidence=verdict.confidence or "low")


def _batch(plan: Plan, context: ProbeContext) -> list[Setting]:
    batch, (per_device, passes) = plan.batch, plan.batch.split(plan.world_size)
    confidence = None if batch.total == context.step_examples else _confidence(plan)
    settings = [
        Setting(name="batch_size", value=batch.total, reason=batch.reason, confidence=confidence)
    ]
    is_own_pass = per_device * context.replicas == context.batch_size
    split: Confidence | None = None if is_own_pass else "high"
    if plan.world_size > 1 or passes > 1:
        reason = (
            f"The global batch, over {plan.world_size} GPUs."
            if plan.world_size > 1
            else "What one pass takes."
        )
        settings.append(
            Setting(name="per_gpu_batch_size", value=per_device, reason=reason, confidence=split)
        )
    if passes > 1:
        reason = "Passes in each step, to make up the batch."
        settings.append(Setting(name="accumulation", value=passes, reason=reason, confidence=split))
    reason = f"For the run's {context.run_examples:,} examples"
    reason += "." if context.is_length_known else ", which were assumed."
    confidence = confidence if context.is_length_known else "low"
    if plan.steps < plan.plain_steps:
        reason, confidence = f"Your {plan.plain_steps:,} steps overfit.", _confidence(plan)
    return [
        *settings,
        Setting(name="steps", value=plan.steps, reason=reason, confidence=confidence),
    ]


def _schedule(plan: Plan) -> list[Setting]:
    rising = warmup_steps(plan.steps)
    if plan.adds_decay:
        sure, reason = _confidence(plan), "A decay to 0 at the last step."
        if not (plan.search.verdict.measured or plan.search.verdict.steps):
            reason += f" {decay_gain()}"
        return [
            Setting(name="schedule", value=DECAY, reason=reason, confidence=sure),
            Setting(name="warmup_steps", value=rising, reason=_RAMP, confidence=sure),
        ]
    whose = "Yours, or else the default" if plan.schedule == "cosine" else "Yours"
    settings = [Setting(name="schedule", value=plan.schedule, reason=f"{whose}.")]
    if plan.plain_warmup_steps:
        reason = {
            "needed": "Needed: starting at the peak rate threw the loss up.",
            "optional": "A start at the peak rate did no harm, but the rate was found with this.",
            None: "The rate was found with this. Going without was not tested.",
        }[plan.search.warm_up]
        settings.append(Setting(name="warmup_steps", value=rising, reason=reason))
    return settings


def _clip(plan: Plan, context: ProbeContext) -> Setting:
    if plan.clip == context.trainer.workload.clip:
        return Setting(name="clip", value=plan.clip, reason="Yours.")
    reason = "The gradient spiked in the best trial. This leaves most steps alone."
    return Setting(name="clip", value=plan.clip, reason=reason, confidence="medium")


def _code(plan: Plan, context: ProbeContext, weight_decay: float | None) -> str:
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
    lines += recipe_code.rate_lines(context.trainer, peak)
    if weight_decay is not None:
        lines.append(f"# The rate was found with weight_decay={weight_decay:g}.")
    rising = warmup_steps(plan.steps)
    lines += recipe_code.schedule_lines(context.trainer, schedule, plan.steps, rising)
    return "\n".join(lines)
