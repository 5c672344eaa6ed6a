"""Turn the trials' scores and the step time into a batch size for the real run."""

import math
from dataclasses import dataclass

import numpy as np

from trainprobe.engine.data.loaders import split
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_search import critical_size
from trainprobe.probes.batch_search.critical_size import CriticalSize, run_seconds
from trainprobe.probes.batch_search.size_trials import SizeTrial
from trainprobe.probes.noise_scale.estimate import examples_needed
from trainprobe.trials.timing import StepTime

# Longer runs do best at lower learning rates, and too low is the safer error.
_LR_POWER_OF_LENGTH = -0.2
# Advise at most this multiple of the critical size. The trade-off was not measured beyond it.
_MAX_CRITICAL_SIZES = 2


@dataclass(frozen=True)
class SizeEvidence:
    #: The length of a trial, in examples.
    examples: int
    #: The small batch on half of those examples, and on all of them.
    half: SizeTrial
    full: SizeTrial
    #: The best trial of each larger size.
    tuned: list[SizeTrial]
    step_time: StepTime | None
    fit: Fit
    #: The max examples in a step, with accumulation.
    largest_step: int

    @property
    def doublings_lost(self) -> dict[int, float]:
        anchors = self.half.score, self.full.score
        return {t.size: critical_size.doublings_lost(t.score, *anchors) for t in self.tuned}

    @property
    def trial_critical(self) -> float | None:
        """The critical size of a run as short as the trials, from their scores alone."""
        lost = self.doublings_lost
        return critical_size.fit_critical(self.full.size, lost) if lost else None

    def lr_at(self, size: float) -> float:
        """Interpolate the trials' best learning rate at this size. It never exceeds theirs."""
        known = sorted((t.size, t.lr) for t in [self.full, *self.tuned] if t.score < math.inf)
        sizes, lrs = np.log(known).T
        below = min(1, size / self.full.size)
        return float(np.exp(np.interp(math.log(size), sizes, lrs))) * math.sqrt(below)


@dataclass(frozen=True)
class SizeAdvice:
    critical: CriticalSize
    #: A step takes `accumulation` batches of `micro_batch_size`.
    micro_batch_size: int
    accumulation: int
    lr: float
    #: The steps in which it should reach the baseline's final loss.
    steps: int
    #: Against the baseline: the fraction of examples added, and how many times faster it is.
    extra_examples: float
    speedup: float | None
    #: Whether a larger size might have been faster, but was not timed.
    is_capped: bool
    evidence: SizeEvidence

    @property
    def batch_size(self) -> int:
        return self.micro_batch_size * self.accumulation


def advise(evidence: SizeEvidence, baseline_size: int, run_examples: int) -> SizeAdvice | None:
    """Return the advice, or `None` unless training on more examples was seen to help."""
    found = (evidence.trial_critical, evidence.full.noise_scale)
    estimates = [estimate for estimate in found if estimate]
    if not estimates or not evidence.full.score < evidence.half.score:
        return None
    longer = run_examples / evidence.examples
    critical = critical_size.extrapolate(estimates, evidence.examples, longer)
    step_time, fit = evidence.step_time, evidence.fit
    wanted = critical_size.fastest_size(critical.size, step_time) if step_time else baseline_size
    wanted = min(wanted, _MAX_CRITICAL_SIZES * critical.size, evidence.largest_step)
    wanted = max(wanted, evidence.full.size)
    is_capped = wanted > fit.max_batch_size and fit.limit in ("cap", "time")
    size = fit.max_batch_size if is_capped else min(_rounded(wanted), evidence.largest_step)
    if wanted <= fit.max_batch_size < size:
        size = fit.max_batch_size
    batch, accumulation = split(size, fit.max_batch_size)
    size = batch * accumulation
    needed = examples_needed(size, critical.size) / examples_needed(baseline_size, critical.size)
    speedup = None
    if step_time:
        speedup = run_seconds(baseline_size, critical.size, step_time) / run_seconds(
            size, critical.size, StepTime(step_time.overhead * accumulation, step_time.per_example)
        )
    return SizeAdvice(
        critical=critical,
        micro_batch_size=batch,
        accumulation=accumulation,
        lr=evidence.lr_at(size) * longer**_LR_POWER_OF_LENGTH,
        steps=max(1, round(needed * run_examples / size)),
        extra_examples=needed - 1,
        speedup=speedup,
        is_capped=is_capped,
        evidence=evidence,
    )


def _rounded(size: float) -> int:
    """Round to the nearest of 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on. The optimum is flat.

    >>> [_rounded(size) for size in (1.2, 7, 100, 120)]
    [1, 8, 96, 128]
    """
    power = 2 ** int(math.log2(size))
    choices = (power, power * 3 // 2, power * 2)
    return int(min(choices, key=lambda choice: abs(math.log(choice / size))))
