"""Rules about the loss. A rate is blamed only if another one does better on the same batches."""

import math

import numpy as np

from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.trial import Trial
from trainprobe.trials.comparison import beats
from trainprobe.words import number

#: Update-to-weight ratios: above the first a rate may be too high, below the second too low.
BRISK, SLUGGISH = 3e-3, 1e-4
#: Above this one, it is rarely right.
RECKLESS = 0.03
_MOST_TRIALS = 4
_SPIKE_WINDOW = 20


def lr_too_high(evidence: Evidence) -> str | None:
    own, start = evidence.own, evidence.start
    surged = _surged(evidence, own)
    if not surged and (own.broke or own.pace < BRISK):
        return None
    best = previous = own
    for _ in range(_MOST_TRIALS):
        lower = evidence.trial_at(previous.rate / 10)
        calmer = _surged(evidence, best) and not (lower.broke or _surged(evidence, lower))
        if beats(lower.result, best.result) or (calmer and not beats(best.result, lower.result)):
            best = lower
        if not _surged(evidence, lower) and lower.pace < RECKLESS:
            break
        previous = lower
    if best is own:
        return None
    gap = own.result.score - best.result.score
    if not surged and not gap > max(0.2 * (start - best.result.score), 0.1 * abs(start)):
        return None
    if own.broke:
        course = f"to NaN or infinity at step {len(own.losses) - 1}"
    else:
        peak = f"up to {number(own.losses.max())} and then " if surged else ""
        course = f"{peak}to {number(own.result.score)}"
    return (
        f"At the rate {number(own.rate)}, the loss went from {number(start)} {course}. On the same "
        f"batches, {number(best.rate)} took it to {number(best.result.score)}. Lower the rate; the "
        "lr-search probe finds the best."
    )


def lr_too_low(evidence: Evidence) -> str | None:
    own, start = evidence.own, evidence.start
    if not own.rate:
        return "The rate is 0, so nothing is learned. Give the optimizer a rate above 0."
    if own.broke or own.pace > SLUGGISH:
        return None
    higher, end = own, own.result.score
    for _ in range(_MOST_TRIALS):
        factor = 10 ** round(math.log10(BRISK / higher.pace)) if higher.pace else 10_000
        higher = evidence.trial_at(higher.rate * min(max(factor, 10), 10_000))
        gap = end - higher.result.score
        if beats(higher.result, own.result) and gap > max(4 * (start - end), 0.02 * abs(start)):
            return (
                f"At the rate {number(own.rate)}, a step changes a typical layer by "
                f"{number(own.pace)} of its size, and the loss went from {number(start)} to "
                f"{number(end)}. On the same batches, {number(higher.rate)} took it to "
                f"{number(higher.result.score)}. Raise the rate; the lr-search probe finds the "
                "best."
            )
        if higher.broke or higher.pace > BRISK or gap > 0.02 * abs(start):
            break
    return None


def loss_spike(evidence: Evidence) -> str | None:
    own = evidence.own
    history = np.concatenate([evidence.starting_losses, own.losses])
    spikes = {}
    for step, loss in enumerate(own.losses):
        before = history[: len(evidence.starting_losses) + step][-_SPIKE_WINDOW:]
        usual = float(np.median(before))
        rise = max(10 * float(before.std()), abs(evidence.start) / 2, abs(usual))
        if usual + rise < loss < math.inf:
            spikes[step] = usual
    if not spikes:
        return None
    step = max(spikes, key=lambda step: own.losses[step] - spikes[step])
    return (
        f"At step {step} (batch {own.batches[step]}), the loss jumped from about "
        f"{number(spikes[step])} to {number(own.losses[step])}. Look in that batch for outliers "
        "and wrong targets. If it is sound, set `clip` or lower the rate."
    )


def _surged(evidence: Evidence, trial: Trial) -> bool:
    """Whether two steps in a row were far above the start. One alone may be a bad batch."""
    ceiling = evidence.start + max(abs(evidence.start), 6 * float(evidence.starting_losses.std()))
    above = ~(trial.losses <= ceiling)
    return bool((above[1:] & above[:-1]).any()) or (trial.broke and trial.pace > RECKLESS)
