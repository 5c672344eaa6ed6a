"""The checkup's choice of batch size, for a run that keeps its length in examples."""

import math
from dataclasses import dataclass

from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_search.advice import Advice
from trainprobe.probes.batch_search.critical_size import run_seconds
from trainprobe.probes.noise_scale.estimate import examples_needed
from trainprobe.reporting.events import Confidence
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

# A change has to be worth its risk, may waste few examples, and must leave steps for a schedule.
_LEAST_SPEEDUP, _MOST_WASTE, _FEWEST_STEPS = 1.2, 1.15, 600


@dataclass(frozen=True)
class BatchChoice:
    #: Examples in one optimizer step, over all GPUs.
    total: int
    #: The most that one forward pass can take on one GPU, if that is known.
    fits: int | None
    reason: str
    confidence: Confidence

    def split(self, devices: int) -> tuple[int, int]:
        """The batch of one forward pass on each device, and the passes in a step."""
        share = math.ceil(self.total / devices)
        passes = next(
            n for n in range(1, share + 1) if share % n == 0 and share // n <= (self.fits or share)
        )
        return share // passes, passes

    def as_probed(self, context: ProbeContext) -> tuple[int, int]:
        """The batch of one forward pass over all of the probe's ranks, and the passes in a step."""
        per_device, passes = self.split(context.replicas)
        return per_device * context.replicas, passes


def why_not_search(context: ProbeContext, fit: Fit) -> str | None:
    """The search is for growing the batch. This says why it could not, whatever it found."""
    own, sizes = context.step_examples, _sizes(context, fit)
    if context.schedule.steps < 2 * _FEWEST_STEPS:
        return f"a batch twice the size would leave the run under {_FEWEST_STEPS} steps"
    if not (line := fit.step_time) or max(sizes, default=own) <= own:
        return "no larger batch runs"
    if line.at(own) / own < _LEAST_SPEEDUP * line.at(max(sizes)) / max(sizes):
        return "a larger batch takes nearly as long for each example"
    return None


def _sizes(context: ProbeContext, fit: Fit) -> list[int]:
    own = context.step_examples
    most = min(fit.max_batch_size, max(own, context.run_examples // _FEWEST_STEPS))
    return [size for power in range(-3, 6) if (size := round(own * 2.0**power)) <= most]


def choose_batch(
    context: ProbeContext, fit: Fit | None, advice: Advice | None, world_size: int
) -> BatchChoice:
    own = context.step_examples
    size, reason = own, "Yours: no other was tested."
    confidence: Confidence = "low"
    if fit and advice and (line := advice.evidence.step_time):
        critical = advice.critical.size

        def waste(size: int) -> float:
            return examples_needed(size, critical) / examples_needed(own, critical)

        def speedup(size: int) -> float:
            """To the same loss."""
            return run_seconds(own, critical, line) / run_seconds(size, critical, line)

        sizes = _sizes(context, fit)
        fair = [s for s in sizes if s >= max(2, world_size) and waste(s) <= _MOST_WASTE]
        best = max(fair, key=speedup, default=own)
        known = f"The critical size is about {number(round(critical))}"
        reason, confidence = f"Yours. {known}, and no safe change saves much time.", "medium"
        if speedup(best) >= _LEAST_SPEEDUP:
            size, extra = best, waste(best) - 1
            cost = f"{abs(extra):.0%} {'more' if extra > 0 else 'fewer'} examples"
            reason = (
                f"{known}. This should reach a given loss {speedup(best):.1f}x sooner, on {cost}."
            )
    is_limited = fit is not None and fit.limit in ("memory", "error")
    fits = fit.max_batch_size if fit and is_limited else size if size != own else context.batch_size
    if fit and size % world_size:
        size = world_size * math.ceil(size / world_size)
        fits = fits if is_limited else size
        reason += f" It is rounded up to divide among {world_size} GPUs."
    return BatchChoice(size, max(1, fits // context.replicas), reason, confidence)
