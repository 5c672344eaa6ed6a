"""The checkup's choice of batch size, for a run that keeps its length in examples.

The user's stays, unless a larger one makes the run plainly faster and a trial of it ends no worse.
"""

import math
from dataclasses import dataclass

from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.lr_search.probe import MOST_SCORED, Result
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner
from trainprobe.words import number

#: Of a search's budget: two of its longest trials.
SHARE = 0.2
# A change has to be worth its risk, and must leave steps for a schedule.
_LEAST_SPEEDUP, _LEAST_SECONDS_SAVED, _FEWEST_STEPS = 1.5, 60, 600


@dataclass(frozen=True)
class BatchChoice:
    #: Examples in one optimizer step, over all GPUs.
    total: int
    #: The most that one forward pass can take on one GPU.
    fits: int
    reason: str = "Yours."
    #: How many times as fast as the user's it trains.
    speedup: float = 1

    def split(self, devices: int) -> tuple[int, int]:
        """The batch of one forward pass on each device, and the passes in a step."""
        share = math.ceil(self.total / devices)
        passes = next(n for n in range(1, share + 1) if share % n == 0 and share // n <= self.fits)
        return share // passes, passes

    def as_probed(self, context: ProbeContext) -> tuple[int, int]:
        """The batch of one forward pass over all of the probe's ranks, and the passes in a step."""
        per_device, passes = self.split(context.replicas)
        return per_device * context.replicas, passes


def own_batch(context: ProbeContext, fit: Fit | None, world_size: int) -> BatchChoice:
    """The user's, made to fit in memory and to divide among the GPUs."""
    size, fits, reason = context.step_examples, context.batch_size, "Yours."
    if fit and size % world_size:
        size = fits = world_size * math.ceil(size / world_size)
        reason = f"Yours, rounded up to divide among {world_size} GPUs."
    if fit and fit.limit in ("memory", "error"):
        fits = min(fits, fit.max_batch_size)
    return BatchChoice(size, max(1, fits // context.replicas), reason)


def faster_size(context: ProbeContext, fit: Fit | None, own: BatchChoice) -> BatchChoice | None:
    """The smallest doubling that would make the run plainly faster, by the timings."""
    if not (fit and (line := fit.step_time)):
        return None
    one_pass, _ = own.as_probed(context)
    seconds = context.run_examples * line.at(one_pass) / one_pass
    most = min(fit.max_batch_size, context.run_examples // _FEWEST_STEPS)
    for size in (own.total * 2**power for power in range(1, (most // own.total).bit_length())):
        speedup = seconds / (context.run_examples * line.at(size) / size)
        if speedup >= _LEAST_SPEEDUP and seconds - seconds / speedup >= _LEAST_SECONDS_SAVED:
            reason = f"It trains {speedup:.1f}x as fast, and a trial of it ended no worse."
            return BatchChoice(size, size // context.replicas, reason, speedup)
    return None


def is_worth_trying(result: Result) -> bool:
    """Only on top of a rate that is known, and where two more of its trials are a small cost."""
    verdict = result.verdict
    return bool(verdict.lr_low) and verdict.action != "unsure" and not verdict.measured


def try_faster(
    faster: BatchChoice, result: Result, seconds: float, context: ProbeContext
) -> tuple[BatchChoice, float] | None:
    """The choice and its rate's factor, if it does as well as the search's best trial on the same
    examples. That is a stern test: a short run has less use for a large batch than a long one."""
    search, rung = result.search, result.search.deciding
    assert rung
    growth = faster.total / search.facts.step_examples
    runner = LiveRunner(context, search.runner.budget.total, seconds, None, most_scored=MOST_SCORED)
    best, scores = rung.trials[rung.best].score, []
    # A larger batch averages noise away, but bears no rate that was too high for other reasons.
    verdict = result.verdict
    room = 2**verdict.forecast.ceiling / verdict.lr if verdict.forecast and verdict.lr else 1
    for factor in [each for each in (math.sqrt(growth), growth) if each <= room] or [1]:
        spec = search.spec(rung.steps, rung.best + math.log2(factor))
        spec = spec.model_copy(update={"batch_size": faster.total, "largest_batch": faster.total})
        scores.append(runner.run(spec, f"batches of {faster.total:,}, rate x{factor:.3g}").score)
        if scores[-1] <= best:
            break
    ended = f"at {number(min(scores))}" if min(scores) < math.inf else "badly"
    context.out.summary(
        f"Batches of {faster.total:,} train {faster.speedup:.1f}x as fast. A trial of them ended "
        f"{ended}, and one of your size at {number(best)}."
        + " So yours stays; the batch-search probe weighs that trade."
        * (scores[-1] > best)
    )
    return (faster, factor) if scores[-1] <= best else None
