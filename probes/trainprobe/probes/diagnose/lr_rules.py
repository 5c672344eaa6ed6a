"""Rules about the loss. They blame the learning rate only if another one does better."""

import math

import numpy as np

from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.trial import DiagnosticTrial
from trainprobe.trials.comparison import beats
from trainprobe.words import number

#: Update-to-weight ratios. Above the first, the learning rate may be too high, and below the second
#: too low.
HIGH_RATIO, LOW_RATIO = 3e-3, 1e-4
#: Above this ratio, the learning rate is almost always too high.
EXTREME_RATIO = 0.03
_MAX_TRIALS = 4
_SPIKE_WINDOW = 20


def lr_too_high(evidence: Evidence) -> str | None:
    baseline, start = evidence.baseline, evidence.start
    surged = _surged(evidence, baseline)
    if not surged and (baseline.diverged or baseline.update_ratio < HIGH_RATIO):
        return None
    best = previous = baseline
    for _ in range(_MAX_TRIALS):
        lower = evidence.trial_at(previous.lr / 10)
        calmer = _surged(evidence, best) and not (lower.diverged or _surged(evidence, lower))
        if beats(lower.result, best.result) or (calmer and not beats(best.result, lower.result)):
            best = lower
        if not _surged(evidence, lower) and lower.update_ratio < EXTREME_RATIO:
            break
        previous = lower
    if best is baseline:
        return None
    gap = baseline.result.score - best.result.score
    if not surged and not gap > max(0.2 * (start - best.result.score), 0.1 * abs(start)):
        return None
    if baseline.diverged:
        course = f"to NaN or infinity at step {len(baseline.losses) - 1}"
    else:
        peak = f"up to {number(baseline.losses.max())} and then " if surged else ""
        course = f"{peak}to {number(baseline.result.score)}"
    return (
        f"At a learning rate of {number(baseline.lr)}, the loss went from {number(start)} "
        f"{course}. On the same batches, {number(best.lr)} took it to "
        f"{number(best.result.score)}. Lower the learning rate. The lr-search probe finds the "
        "best one."
    )


def lr_too_low(evidence: Evidence) -> str | None:
    baseline, start = evidence.baseline, evidence.start
    if not baseline.lr:
        return "The learning rate is 0, so the model learns nothing. Set one above 0."
    if baseline.diverged or baseline.update_ratio > LOW_RATIO:
        return None
    higher, end = baseline, baseline.result.score
    for _ in range(_MAX_TRIALS):
        ratio = higher.update_ratio
        factor = 10 ** round(math.log10(HIGH_RATIO / ratio)) if ratio else 10_000
        higher = evidence.trial_at(higher.lr * min(max(factor, 10), 10_000))
        gap = end - higher.result.score
        is_far_better = gap > max(4 * (start - end), 0.02 * abs(start))
        if beats(higher.result, baseline.result) and is_far_better:
            return (
                f"At a learning rate of {number(baseline.lr)}, a step changes a typical layer by "
                f"{number(baseline.update_ratio)} of its norm, and the loss went from "
                f"{number(start)} to {number(end)}. On the same batches, {number(higher.lr)} took "
                f"it to {number(higher.result.score)}. Raise the learning rate. The lr-search "
                "probe finds the best one."
            )
        if higher.diverged or higher.update_ratio > HIGH_RATIO or gap > 0.02 * abs(start):
            break
    return None


def loss_spike(evidence: Evidence) -> str | None:
    baseline = evidence.baseline
    history = np.concatenate([evidence.starting_losses, baseline.losses])
    spikes = {}
    for step, loss in enumerate(baseline.losses):
        before = history[: len(evidence.starting_losses) + step][-_SPIKE_WINDOW:]
        usual = float(np.median(before))
        rise = max(10 * float(before.std()), abs(evidence.start) / 2, abs(usual))
        if usual + rise < loss < math.inf:
            spikes[step] = usual
    if not spikes:
        return None
    step = max(spikes, key=lambda step: baseline.losses[step] - spikes[step])
    return (
        f"At step {step} (batch {baseline.batches[step]}), the loss jumped from about "
        f"{number(spikes[step])} to {number(baseline.losses[step])}. Check that batch for "
        "outliers and wrong targets. If it is fine, set `clip` or lower the learning rate."
    )


def _surged(evidence: Evidence, trial: DiagnosticTrial) -> bool:
    """Return whether two losses in a row were far above the start. One may be a bad batch."""
    ceiling = evidence.start + max(abs(evidence.start), 6 * float(evidence.starting_losses.std()))
    above = ~(trial.losses <= ceiling)
    twice_in_a_row = bool((above[1:] & above[:-1]).any())
    return twice_in_a_row or (trial.diverged and trial.update_ratio > EXTREME_RATIO)
