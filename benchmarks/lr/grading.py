"""What counts as a right answer.

hit     within 2x of a learning rate that ties with the sweep's best, and not unsafe.
        A finder that gives no answer has missed.
unsafe  above, or within 1.4x below, the lowest learning rate past the best that diverged.
harm    it ends above the baseline's loss, by 1% and by twice the seeds' spread.
band    whether lr_low to lr_high reaches a best learning rate, given the sweep's 2x spacing.
"""

import math
import statistics
from typing import Any

Truth = dict[str, Any]


def mean_losses(truth: Truth) -> dict[int, float]:
    """The mean over seeds, by log2 of the learning rate. It is infinite if any seed diverged."""
    runs = truth["loss_by_log2_lr"].items()
    return {int(power): math.inf if None in row else statistics.fmean(row) for power, row in runs}


def landmarks(truth: Truth) -> tuple[int, int, float]:
    """As log2(lr): the lowest and the highest that tie for best, and the first to diverge."""
    mean = mean_losses(truth)
    best = min(mean, key=mean.__getitem__)
    noise = statistics.stdev(truth["loss_by_log2_lr"][str(best)])
    tied = [p for p in mean if mean[p] <= mean[best] + noise]
    halfway = (mean[best] + truth["untrained"]) / 2
    lowest = max((p for p in mean if p <= best - 5), default=min(mean))
    far_too_low = mean[lowest] if lowest <= best - 3 else math.inf
    diverged = [
        p
        for p in mean
        if (p > best and mean[p] > halfway) or (p >= best + 2 and mean[p] > far_too_low)
    ]
    return min(tied), max(tied), min(diverged, default=math.inf)


def loss_at(truth: Truth, lr: float) -> float:
    """Interpolate the sweep in log(lr). Outside its range, give the nearest end's loss."""
    mean = mean_losses(truth)
    asked = min(max(math.log2(lr), min(mean)), max(mean))
    below, above = max(p for p in mean if p <= asked), min(p for p in mean if p >= asked)
    if below == above or math.isinf(mean[below] + mean[above]):
        return max(mean[below], mean[above])
    return mean[below] + (mean[above] - mean[below]) * (asked - below) / (above - below)


def harms(truth: Truth, loss: float) -> bool:
    rows = (row for row in truth["loss_by_log2_lr"].values() if len(row) > 1 and None not in row)
    noise, baseline = (
        statistics.median(map(statistics.stdev, rows)),
        loss_at(truth, truth["own_lr"]),
    )
    return loss > baseline + max(2 * noise, 0.01 * abs(baseline))


def judge(truth: Truth, lr: float | None) -> tuple[float, bool]:
    """The factor by which `lr` misses the best learning rates, and whether it is unsafe."""
    if lr is None or not lr > 0:
        return math.inf, False
    low, high, diverged = landmarks(truth)
    asked = math.log2(lr)
    return 2 ** max(0, low - asked, asked - high), asked > diverged - 0.5


def band_holds(truth: Truth, lr_low: float, lr_high: float) -> bool:
    low, high, _ = landmarks(truth)
    return math.log2(lr_low) <= high + 0.5 and math.log2(lr_high) >= low - 0.5
