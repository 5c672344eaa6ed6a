"""The checkup's choice of batch size, for a run that keeps its length in examples.

The baseline's size is kept, unless a larger one is clearly faster and its trial ends no worse.
"""

import math
from dataclasses import dataclass

from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.lr_search.probe import MAX_SCORED_EXAMPLES, LrSearchResult
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner
from trainprobe.words import number

#: The fraction of the budget that is reserved for two trials of a larger batch.
BUDGET_SHARE = 0.2
# A change must be worth its risk, and must leave enough steps for a schedule.
_MIN_SPEEDUP, _MIN_SECONDS_SAVED, _MIN_STEPS = 1.5, 60, 600


@dataclass(frozen=True)
class BatchChoice:
    #: Examples in one optimizer step, over all GPUs.
    total: int
    #: The largest micro-batch to use on one GPU.
    max_per_device: int
    reason: str = "Unchanged."
    #: How many times as fast as the baseline it trains.
    speedup: float = 1

    def split(self, devices: int) -> tuple[int, int]:
        """Return the micro-batch size on each device, and the micro-batches in a step."""
        share = math.ceil(self.total / devices)
        passes = next(
            n for n in range(1, share + 1) if share % n == 0 and share // n <= self.max_per_device
        )
        return share // passes, passes

    def as_probed(self, context: ProbeContext) -> tuple[int, int]:
        """Return the micro-batch size over all probed ranks, and the micro-batches in a step."""
        per_device, passes = self.split(context.replicas)
        return per_device * context.replicas, passes


def baseline_batch(context: ProbeContext, fit: Fit | None, world_size: int) -> BatchChoice:
    """Return the baseline's batch, adjusted to fit in memory and to divide among the GPUs."""
    size, max_per_device, reason = context.step_examples, context.batch_size, "Unchanged."
    if fit and size % world_size:
        size = max_per_device = world_size * math.ceil(size / world_size)
        reason = f"Your batch size, rounded up to divide evenly among {world_size} GPUs."
    if fit and fit.limit in ("memory", "error"):
        max_per_device = min(max_per_device, fit.max_batch_size)
    return BatchChoice(size, max(1, max_per_device // context.replicas), reason)


def faster_size(
    context: ProbeContext, fit: Fit | None, baseline: BatchChoice
) -> BatchChoice | None:
    """Return the smallest doubling of the batch that the timings predict to be clearly faster."""
    if not (fit and (step_time := fit.step_time)):
        return None
    micro_batch_size, _ = baseline.as_probed(context)
    seconds = context.run_examples * step_time.at(micro_batch_size) / micro_batch_size
    max_size = min(fit.max_batch_size, context.run_examples // _MIN_STEPS)
    for doublings in range(1, (max_size // baseline.total).bit_length()):
        size = baseline.total * 2**doublings
        speedup = seconds / (context.run_examples * step_time.at(size) / size)
        if speedup >= _MIN_SPEEDUP and seconds - seconds / speedup >= _MIN_SECONDS_SAVED:
            reason = f"It trains {speedup:.1f}x as fast, and a trial of it ended no worse."
            return BatchChoice(size, size // context.replicas, reason, speedup)
    return None


def is_worth_trying(result: LrSearchResult) -> bool:
    """Return whether the learning rate is known, from trials short enough to afford two more."""
    verdict = result.verdict
    return bool(verdict.lr_low) and verdict.action != "unsure" and not verdict.measured


def try_faster(
    faster: BatchChoice, result: LrSearchResult, seconds: float, context: ProbeContext
) -> tuple[BatchChoice, float] | None:
    """Test a larger batch against the search's best trial, on the same examples.

    If it ends no worse, return it with the factor for its learning rate. The test is conservative,
    since a short run gains less from a large batch than a long one does.
    """
    search, rung = result.search, result.search.deciding
    assert rung
    growth = faster.total / search.facts.step_examples
    runner = LiveRunner(
        context, search.runner.budget.total, seconds, None, max_scored=MAX_SCORED_EXAMPLES
    )
    best, scores = rung.trials[rung.best].score, []
    # A larger batch reduces noise, but cannot fix a learning rate that diverges for other reasons.
    verdict = result.verdict
    max_factor = 2**verdict.forecast.ceiling / verdict.lr if verdict.forecast and verdict.lr else 1
    for factor in [each for each in (math.sqrt(growth), growth) if each <= max_factor] or [1]:
        spec = search.spec(rung.steps, rung.best + math.log2(factor))
        spec = spec.model_copy(update={"batch_size": faster.total, "largest_batch": faster.total})
        label = f"batches of {faster.total:,}, learning rate x{factor:.3g}"
        scores.append(runner.run(spec, label).score)
        if scores[-1] <= best:
            break
    outcome = f"ended at {number(min(scores))}" if min(scores) < math.inf else "diverged"
    is_no_worse = scores[-1] <= best
    summary = (
        f"Batches of {faster.total:,} train {faster.speedup:.1f}x as fast. Their trial {outcome}, "
        f"and one at your batch size ended at {number(best)}."
    )
    if not is_no_worse:
        summary += " Keep your size, or use the batch-search probe to trade some loss for speed."
    context.out.summary(summary)
    return (faster, factor) if is_no_worse else None
