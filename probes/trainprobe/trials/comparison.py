"""Deciding whether one trial beats another, and whether advice beats the baseline."""

import math
import statistics
from collections.abc import Sequence
from typing import Protocol

import numpy as np

_STANDARD_ERRORS = 3
# One huge loss swamps the standard error, so winning nearly every batch counts too.
_SHARE_OF_WINS, _MIN_BATCHES = 0.9, 8
# A workload's `score` is one number with an unknown error, so it must win by this fraction.
_MIN_UNPAIRED_GAIN = 0.01
_LARGE_GAIN = 0.05
# The one-sided level of the test over seeds.
_LEVEL = 0.1


class Scored(Protocol):
    @property
    def scores(self) -> list[float]:
        """One for each batch, and lower is better. A trial that did not complete has none."""

    @property
    def score(self) -> float:
        """Their mean, or infinity."""


def beats(one: Scored, other: Scored) -> bool:
    """Return whether `one` wins by three standard errors of the differences, batch by batch.

    >>> from trainprobe.trials.trial import TrialResult
    >>> def scored(*scores):
    ...     return TrialResult(state="complete", losses=[], scores=list(scores))
    >>> beats(scored(1, 5, 9), scored(2, 6.1, 9.9)), beats(scored(1, 5, 9), scored(4, 3, 11))
    (True, False)
    """
    if not one.scores or not other.scores:
        return bool(one.scores)
    if len(one.scores) == 1 or len(one.scores) != len(other.scores):  # no batches to pair
        return other.score - one.score > _MIN_UNPAIRED_GAIN * abs(other.score)
    gains = np.subtract(other.scores, one.scores)
    is_clear = gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(is_clear or (len(gains) >= _MIN_BATCHES and (gains > 0).mean() > _SHARE_OF_WINS))


def is_better(one: Scored, other: Scored) -> bool:
    """Like `beats`, but accept a large gain too, since a few batches cannot prove anything."""
    return beats(one, other) or other.score - one.score > _LARGE_GAIN * abs(other.score)


def beats_baseline(
    advised: Sequence[Scored], baseline: Sequence[Scored], picked_for: float | None = None
) -> bool:
    """Return whether the advice wins on every seed, and passes a t-test over the seeds.

    Each sequence has one trial for each seed. `picked_for` is the gain on which the advice was
    chosen. Choosing biases it, so it counts only towards the spread.
    """
    if not all(map(beats, advised, baseline)):
        return False
    gains = [theirs.score - ours.score for ours, theirs in zip(advised, baseline, strict=True)]
    seen = [gain for gain in (*gains, picked_for) if gain is not None and math.isfinite(gain)]
    if len(seen) < 2 or math.inf in gains:
        return True
    from scipy.special import stdtrit  # slow to load

    error = statistics.stdev(seen) / math.sqrt(len(gains))
    return bool(statistics.fmean(gains) > stdtrit(len(seen) - 1, 1 - _LEVEL) * error)
