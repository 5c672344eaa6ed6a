"""The critical batch size, measured by short trainings, and the size that finishes soonest.

A small batch trains on some examples and on half as many. Larger batches, each at its own tuned
rate, train on all of them, and the size that only matches the half is critical for that short run.
The noise scale along the small batch's run is a second opinion. Their geometric mean is
extrapolated to the real run's length.
"""

import math

from trainprobe.errors import OptionError
from trainprobe.options.batch_search import BatchSearch
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_fit.search import FitSearch
from trainprobe.probes.batch_search import report
from trainprobe.probes.batch_search.advice import Advice, Evidence, advise
from trainprobe.probes.batch_search.critical_size import doublings_lost, fit_critical
from trainprobe.probes.batch_search.size_trials import RANGE_STEPS, SizeTrial, SizeTrials
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner
from trainprobe.trials.timing import StepTime, fit_step_time
from trainprobe.words import number

# The budget pays for about this many trials of full length, and all that goes with them.
_TRIALS_IN_BUDGET = 10
_FEWEST_STEPS, _SMALL_BATCH_STEPS = 8, 50
_MOST_SCORE_EXAMPLES = 8192
_TIMED_STEPS, _TIMING_SECONDS, _WIDEST_TIMING = 2, 120.0, 64


def run(
    options: BatchSearch,
    context: ProbeContext,
    *,
    fit: Fit | None = None,
    rate: float | None = None,
) -> Advice | None:
    """`None` if it cannot tell. A caller that has a `fit` already, or a good `rate` for the
    workload's own batch size, saves the work of finding them."""
    budget = options.budget * context.run_examples
    examples = round(min(budget / _TRIALS_IN_BUDGET, context.run_examples))
    small = _small_size(options, context, examples)
    context.note_assumed_length()
    report.draw_trials(context.out)
    runner = LiveRunner(context, budget)
    fit = fit or _quick_fit(context, examples // _FEWEST_STEPS)
    score_examples = min(examples // 3, _MOST_SCORE_EXAMPLES)
    trials = SizeTrials(context, runner, fit.max_batch_size, score_examples)
    # Neither more than the data, nor an `update` of the user's own, can be had by accumulation.
    is_bounded = fit.limit == "dataset" or not runner.can.accumulation
    largest = fit.max_batch_size if is_bounded else context.run_examples
    small = min(small, largest)

    guess = _first_rate(trials, small, examples, rate)
    half = trials.tune(small, examples // 2, guess, reserve=budget / 3)
    whole = _train_on_all(trials, half, examples)
    tuned = _try_larger(trials, half, whole, examples, min(largest, examples // _FEWEST_STEPS))

    evidence = Evidence(examples, half, whole, tuned, _step_time(fit, trials), fit, largest)
    advice = advise(evidence, context.step_examples, context.run_examples)
    report.conclude(context, evidence, advice)
    report.draw_by_size(context.out, trials.done)
    return advice


def _small_size(options: BatchSearch, context: ProbeContext, examples: int) -> int:
    """A size that wastes few examples. Each rank gets at least 2, which batch norm needs."""
    small = min(context.step_examples // 4, examples // 2 // _SMALL_BATCH_STEPS)
    small = max(small - small % context.replicas, min(2 * context.replicas, context.step_examples))
    if examples < (least := 4 * _FEWEST_STEPS * small):
        raise OptionError(
            f"A `budget` of {number(options.budget)} runs leaves each trial {examples:,} examples, "
            f"and it needs {least:,}. Raise `budget`, or check the workload's `steps`."
        )
    return small


def _quick_fit(context: ProbeContext, largest_trial: int) -> Fit:
    doublings = int(math.log2(min(max(2, largest_trial / context.batch_size), _WIDEST_TIMING)))
    search = FitSearch(context, lambda _: None, _TIMED_STEPS, _TIMING_SECONDS)
    largest, stop = search.largest(context.batch_size * 2**doublings)
    return Fit(largest, stop.limit, search.timings)


def _first_rate(trials: SizeTrials, small: int, examples: int, given: float | None) -> float:
    own = trials.context.step_examples
    if given is not None:
        return given * math.sqrt(small / own)
    # Larger batches give a cleaner curve, where the budget has room for them.
    size = max(small, min(trials.context.batch_size, examples // 2 // RANGE_STEPS))
    found = trials.first_rate(size)
    return found * math.sqrt(small / size) if found else trials.context.trainer.rates.own or 1e-3


def _train_on_all(trials: SizeTrials, half: SizeTrial, examples: int) -> SizeTrial:
    """A rate that barely survived the half may wreck a run twice as long: then lower it."""
    whole = trials.run(half.size, examples, half.rate, noise=True)
    while whole.score >= half.score and trials.can_afford(3 * examples):
        lower = trials.run(half.size, examples, whole.rate / 2, noise=True)
        if lower.score >= whole.score:
            break
        whole = lower
    return whole


def _try_larger(
    trials: SizeTrials, half: SizeTrial, whole: SizeTrial, examples: int, largest: int
) -> list[SizeTrial]:
    """Tune sizes one by one, each where those before it say that the critical size lies."""
    small, tuned = whole.size, list[SizeTrial]()
    if not whole.score < half.score < math.inf:
        return tuned
    aim = whole.noise_scale or 4 * small
    # Two doublings lost: a size that far past the critical one says little about it.
    hopeless = whole.score + 3 * (half.score - whole.score)
    while not tuned or trials.can_afford(examples):
        sizes = [small * 2**k for k in range(1, max(1, largest // small).bit_length())]
        # Accumulation may have rounded a size that was tried.
        sizes = [size for size in sizes if all(abs(size / t.size - 1) > 0.2 for t in tuned)]
        if not sizes:
            break
        size = min(sizes, key=lambda size: abs(math.log(size / (aim + 2 * small))))
        nearest = min([whole, *tuned], key=lambda trial: abs(math.log(trial.size / size)))
        guess = nearest.rate * math.sqrt(size / nearest.size)
        tuned.append(trials.tune(size, examples, guess, hopeless=hopeless))
        lost = {t.size: doublings_lost(t.score, half.score, whole.score) for t in tuned}
        aim = fit_critical(small, lost)
    return tuned


def _step_time(fit: Fit, trials: SizeTrials) -> StepTime | None:
    whole_batches = [trial for trial in trials.done if trial.size <= fit.max_batch_size]
    timed = [(t.batch_size, t.seconds) for t in fit.timings]
    timed += [(trial.size, trial.seconds) for trial in whole_batches]
    return fit_step_time([size for size, _ in timed], [seconds for _, seconds in timed])
