"""Measure the critical batch size with short trials, and advise the fastest size.

A small batch trains on some examples, and on half as many. Larger batches train on all of them,
each at a tuned learning rate. The size that only matches the small batch on half is critical for
that short run. The noise scale during the small batch's run gives a second estimate. The geometric
mean of the two is extrapolated to the real run's length.
"""

import math

from trainprobe.errors import OptionError
from trainprobe.options.batch_search import BatchSearch
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_fit.search import FitSearch
from trainprobe.probes.batch_search import report
from trainprobe.probes.batch_search.advice import SizeEvidence, advise
from trainprobe.probes.batch_search.critical_size import doublings_lost, fit_critical
from trainprobe.probes.batch_search.size_trials import RANGE_STEPS, SizeTrial, SizeTrials
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner
from trainprobe.trials.timing import StepTime, fit_step_time
from trainprobe.words import number

# The budget pays for about this many full-length trials, with their overhead.
_TRIALS_IN_BUDGET = 10
_MIN_STEPS, _SMALL_BATCH_STEPS = 8, 50
_MAX_SCORE_EXAMPLES = 8192
_TIMED_STEPS, _TIMING_SECONDS, _MAX_TIMED_MULTIPLE = 2, 120.0, 64


def run(options: BatchSearch, context: ProbeContext) -> None:
    budget = options.budget * context.run_examples
    examples = round(min(budget / _TRIALS_IN_BUDGET, context.run_examples))
    small = _small_size(options, context, examples)
    context.note_assumed_length()
    report.draw_trials(context.out)
    runner = LiveRunner(context, budget)
    fit = _quick_fit(context, examples // _MIN_STEPS)
    score_examples = min(examples // 3, _MAX_SCORE_EXAMPLES)
    trials = SizeTrials(context, runner, fit.max_batch_size, score_examples)
    # Accumulation cannot exceed the dataset, and is impossible with the user's `update`.
    is_bounded = fit.limit == "dataset" or not runner.can.accumulation
    largest = fit.max_batch_size if is_bounded else context.run_examples
    small = min(small, largest)

    guess = _first_lr(trials, small, examples)
    half = trials.tune(small, examples // 2, guess, reserve=budget / 3)
    full = _train_on_all(trials, half, examples)
    tuned = _try_larger(trials, half, full, examples, min(largest, examples // _MIN_STEPS))

    evidence = SizeEvidence(examples, half, full, tuned, _step_time(fit, trials), fit, largest)
    advice = advise(evidence, context.step_examples, context.run_examples)
    report.conclude(context, evidence, advice)
    report.draw_by_size(context.out, trials.done)


def _small_size(options: BatchSearch, context: ProbeContext, examples: int) -> int:
    """Return a size that wastes few examples. Each rank gets at least 2, for batch norm."""
    small = min(context.step_examples // 4, examples // 2 // _SMALL_BATCH_STEPS)
    small = max(small - small % context.replicas, min(2 * context.replicas, context.step_examples))
    if examples < (needed := 4 * _MIN_STEPS * small):
        raise OptionError(
            f"A `budget` of {number(options.budget)} runs leaves each trial {examples:,} examples, "
            f"and it needs {needed:,}. Raise `budget`, or check the workload's `steps`."
        )
    return small


def _quick_fit(context: ProbeContext, largest_trial: int) -> Fit:
    doublings = int(math.log2(min(max(2, largest_trial / context.batch_size), _MAX_TIMED_MULTIPLE)))
    search = FitSearch(context, lambda _: None, _TIMED_STEPS, _TIMING_SECONDS)
    largest, stop = search.largest(context.batch_size * 2**doublings)
    return Fit(largest, stop.limit, search.timings)


def _first_lr(trials: SizeTrials, small: int, examples: int) -> float:
    # Larger batches give a cleaner curve, where the budget has room for them.
    size = max(small, min(trials.context.batch_size, examples // 2 // RANGE_STEPS))
    found = trials.first_lr(size)
    return (
        found * math.sqrt(small / size) if found else trials.context.trainer.rates.baseline or 1e-3
    )


def _train_on_all(trials: SizeTrials, half: SizeTrial, examples: int) -> SizeTrial:
    """Train the small batch on all examples. Halve its learning rate while that helps.

    A learning rate that barely survived half of the examples may diverge on all of them.
    """
    full = trials.run(half.size, examples, half.lr, noise=True)
    while full.score >= half.score and trials.can_afford(3 * examples):
        lower = trials.run(half.size, examples, full.lr / 2, noise=True)
        if lower.score >= full.score:
            break
        full = lower
    return full


def _try_larger(
    trials: SizeTrials, half: SizeTrial, full: SizeTrial, examples: int, largest: int
) -> list[SizeTrial]:
    """Tune larger sizes one by one, each near the current estimate of the critical size."""
    small, tuned = full.size, list[SizeTrial]()
    if not full.score < half.score < math.inf:
        return tuned
    estimate = full.noise_scale or 4 * small
    # Two doublings lost: a size that far past the critical one says little about it.
    hopeless = full.score + 3 * (half.score - full.score)
    while not tuned or trials.can_afford(examples):
        sizes = [small * 2**k for k in range(1, max(1, largest // small).bit_length())]
        # Accumulation may have rounded a size that was tried.
        sizes = [size for size in sizes if all(abs(size / t.size - 1) > 0.2 for t in tuned)]
        if not sizes:
            break
        size = min(sizes, key=lambda size: abs(math.log(size / (estimate + 2 * small))))
        nearest = min([full, *tuned], key=lambda trial: abs(math.log(trial.size / size)))
        guess = nearest.lr * math.sqrt(size / nearest.size)
        tuned.append(trials.tune(size, examples, guess, hopeless=hopeless))
        lost = {t.size: doublings_lost(t.score, half.score, full.score) for t in tuned}
        estimate = fit_critical(small, lost)
    return tuned


def _step_time(fit: Fit, trials: SizeTrials) -> StepTime | None:
    unaccumulated = [trial for trial in trials.done if trial.size <= fit.max_batch_size]
    timed = [(t.batch_size, t.seconds) for t in fit.timings]
    timed += [(trial.size, trial.seconds) for trial in unaccumulated]
    return fit_step_time([size for size, _ in timed], [seconds for _, seconds in timed])
