"""From the trials' scores and the step time to a batch size for the real run."""

import math
from dataclasses import dataclass

import numpy as np

from trainprobe.engine.data.loaders import split
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_search import critical_size
from trainprobe.probes.batch_search.critical_size import Critical, run_seconds
from trainprobe.probes.batch_search.size_trials import SizeTrial
from trainprobe.probes.noise_scale.estimate import examples_needed
from trainprobe.trials.timing import StepTime

# Longer runs do best at lower rates, and a rate that is too low is the safer error.
_RATE_POWER_OF_LENGTH = -0.2
# Past this many critical sizes, the trade-off would be trusted far from where it was measured.
_MOST_CRITICAL_SIZES = 2


@dataclass(frozen=True)
class Evidence:
    #: The length of a trial.
    examples: int
    #: The small batch on half of those examples, and on all of them.
    half: SizeTrial
    whole: SizeTrial
    #: The best trial of each larger size.
    tuned: list[SizeTrial]
    step_time: StepTime | None
    fit: Fit
    #: The most examples that a step can be given, with accumulation.
    largest_step: int

    @property
    def doublings_lost(self) -> dict[int, float]:
        anchors = self.half.score, self.whole.score
        return {t.size: critical_size.doublings_lost(t.score, *anchors) for t in self.tuned}

    @property
    def trial_critical(self) -> float | None:
        """The critical size of a run as short as the trials, by their scores alone."""
        lost = self.doublings_lost
        return critical_size.fit_critical(self.whole.size, lost) if lost else None

    def rate_at(self, size: float) -> float:
        """The trials' best rate: interpolated between sizes, and never raised beyond them."""
        known = sorted((t.size, t.rate) for t in [self.whole, *self.tuned] if t.score < math.inf)
        sizes, rates = np.log(known).T
        below = min(1, size / self.whole.size)
        return float(np.exp(np.interp(math.log(size), sizes, rates))) * math.sqrt(below)


@dataclass(frozen=True)
class Advice:
    critical: Critical
    #: A step takes `accumulation` batches of `micro_batch_size`.
    micro_batch_size: int
    accumulation: int
    lr: float
    #: The steps in which it should reach the loss of the real run as it is described.
    steps: int
    #: Against that run: the share of examples added, and how many times sooner it ends.
    extra_examples: float
    speedup: float | None
    #: Whether a larger size might have been faster, but was not timed.
    is_capped: bool
    evidence: Evidence

    @property
    def batch_size(self) -> int:
        return self.micro_batch_size * self.accumulation


def advise(evidence: Evidence, own_size: int, run_examples: int) -> Advice | None:
    """`None` unless training on more examples was seen to help."""
    found = (evidence.trial_critical, evidence.whole.noise_scale)
    estimates = [estimate for estimate in found if estimate]
    if not estimates or not evidence.whole.score < evidence.half.score:
        return None
    longer = run_examples / evidence.examples
    critical = critical_size.extrapolate(estimates, evidence.examples, longer)
    line, fit = evidence.step_time, evidence.fit
    wanted = critical_size.soonest(critical.size, line) if line else own_size
    wanted = min(wanted, _MOST_CRITICAL_SIZES * critical.size, evidence.largest_step)
    wanted = max(wanted, evidence.whole.size)
    is_capped = wanted > fit.max_batch_size and fit.limit in ("cap", "time")
    size = fit.max_batch_size if is_capped else min(_rounded(wanted), evidence.largest_step)
    if wanted <= fit.max_batch_size < size:
        size = fit.max_batch_size
    batch, accumulation = split(size, fit.max_batch_size)
    size = batch * accumulation
    needed = examples_needed(size, critical.size) / examples_needed(own_size, critical.size)
    speedup = None
    if line:
        speedup = run_seconds(own_size, critical.size, line) / run_seconds(
            size, critical.size, StepTime(line.overhead * accumulation, line.per_example)
        )
    return Advice(
        critical=critical,
        micro_batch_size=batch,
        accumulation=accumulation,
        lr=evidence.rate_at(size) * longer**_RATE_POWER_OF_LENGTH,
        steps=max(1, round(needed * run_examples / size)),
        extra_examples=needed - 1,
        speedup=speedup,
        is_capped=is_capped,
        evidence=evidence,
    )


def _rounded(size: float) -> int:
    """The nearest of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on: the optimum is flat.

    >>> [_rounded(size) for size in (1.2, 7, 100, 120)]
    [1, 8, 96, 128]
    """
    power = 2 ** int(math.log2(size))
    choices = (power, power * 3 // 2, power * 2)
    return int(min(choices, key=lambda choice: abs(math.log(choice / size))))
