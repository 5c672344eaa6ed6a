"""What counts as a right answer.

hit     within 2x of a rate that ties with the sweep's best, and not unsafe. No answer is a miss.
unsafe  above, or within 1.4x below, the lowest rate past the best that wrecked the run.
band    whether lr_low to lr_high reaches a best rate, given the sweep's 2x spacing.
"""

import math
import statistics
from typing import Any

Truth = dict[str, Any]
Answers = dict[str, list[float | None]]


def landmarks(truth: Truth) -> tuple[int, int, float]:
    """As powers of two: the lowest and highest best rates, and the first that wrecks the run."""
    runs = {int(power): losses for power, losses in truth["loss_by_log2_lr"].items()}
    mean = {p: math.inf if None in runs[p] else statistics.mean(runs[p]) for p in runs}
    best = min(mean, key=mean.__getitem__)
    tied = [p for p in mean if mean[p] <= mean[best] + statistics.stdev(runs[best])]
    halfway = (mean[best] + truth["untrained"]) / 2
    far_too_low = mean[max((p for p in mean if p <= best - 5), default=min(mean))]
    wrecked = [
        p
        for p in mean
        if (p > best and mean[p] > halfway) or (p >= best + 2 and mean[p] > far_too_low)
    ]
    return min(tied), max(tied), min(wrecked, default=math.inf)


def judge(truth: Truth, lr: float | None) -> tuple[float, bool]:
    """The factor by which `lr` misses the best rates, and whether it is unsafe."""
    if lr is None or not lr > 0:
        return math.inf, False
    low, high, wrecked = landmarks(truth)
    asked = math.log2(lr)
    return 2 ** max(0, low - asked, asked - high), asked > wrecked - 0.5


def summary(truths: dict[str, Truth], answers: Answers, scale: float = 1) -> dict[str, float]:
    verdicts = [judge(truths[name], lr and lr * scale) for name in truths for lr in answers[name]]
    return {
        "hits": statistics.mean(miss <= 2 and not unsafe for miss, unsafe in verdicts),
        "unsafe": statistics.mean(unsafe for _, unsafe in verdicts),
        "median miss": statistics.median(miss for miss, _ in verdicts),
    }


def band_holds(truth: Truth, lr_low: float, lr_high: float) -> bool:
    low, high, _ = landmarks(truth)
    return math.log2(lr_low) <= high + 0.5 and math.log2(lr_high) >= low - 0.5
