"""Whether one trial did better than another."""

import numpy as np

from trainprobe.trials.trial import TrialResult

_STANDARD_ERRORS = 3
# One huge loss swamps the standard error, so winning nearly every batch counts too.
_SHARE_OF_WINS, _FEWEST_BATCHES = 0.9, 8
# A workload's own `score` is one number, whose error is unknown.
_LEAST_LONE_GAIN = 0.01


def beats(one: TrialResult, other: TrialResult) -> bool:
    """By three standard errors of the differences, batch by batch. Both need the same batches.

    >>> def scored(*scores):
    ...     return TrialResult(state="complete", losses=[], scores=list(scores))
    >>> beats(scored(1, 5, 9), scored(2, 6.1, 9.9)), beats(scored(1, 5, 9), scored(4, 3, 11))
    (True, False)
    """
    if not one.scores or not other.scores:
        return bool(one.scores)
    gains = np.subtract(other.scores, one.scores)
    if len(gains) == 1:
        return bool(gains[0] > _LEAST_LONE_GAIN * abs(other.score))
    is_clear = gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(is_clear or (len(gains) >= _FEWEST_BATCHES and (gains > 0).mean() > _SHARE_OF_WINS))
