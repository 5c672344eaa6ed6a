"""From rounds of trials to a rate, a band, and how far to trust them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trainprobe.probes.lr_search.policy import MARGIN, is_settled
from trainprobe.probes.lr_search.round import Round
from trainprobe.reporting.events import Confidence

Doubt = Literal["no_trials", "all_diverged", "nothing_learned", "faint", "unbracketed", "scouts"]

#: The real run may be this many times as long as the trials before the band is widened for it.
FAR = 32
# No correction at this share of the fall made late; a third of a doubling for each halving of it.
_NEUTRAL_SHARE, _SLOPE, _MOST_CORRECTION = 0.1, 1 / 3, 0.75
# Real gradients are not constant: sweeps bear out about this share of an optimizer's own schedule.
_GAIN_SHARE = 0.4
# Too high is the worse error, so a correction downwards leaves at most this many doublings out.
_MOST_LEFT_OUT = 0.3


@dataclass(frozen=True)
class Verdict:
    """Without a rate there is always a `doubt`; with one, a doubt makes the confidence low."""

    lr: float | None = None
    lr_low: float | None = None
    lr_high: float | None = None
    diverged_at: float | None = None
    trial_steps: int | None = None
    #: The real run's length over the longest trial's.
    extrapolation: float | None = None
    confidence: Confidence | None = None
    doubt: Doubt | None = None


def deciding_round(rounds: list[Round]) -> Round | None:
    """The longest round with a comparison in it."""
    alive = [trials for trials in rounds if trials.has_survivor]
    compared = [trials for trials in alive if len(trials.trials) > 1] or alive
    return compared[-1] if compared else None


def conclude(rounds: list[Round], real_steps: int, gains: Sequence[float] = ()) -> Verdict:
    """`gains` are the sizes of the optimizer's first steps, where they are known."""
    last = deciding_round(rounds)
    if last is None:
        tried = [power for trials in rounds for power in trials.trials]
        if not tried:
            return Verdict(doubt="no_trials")
        return Verdict(diverged_at=2.0 ** min(tried), doubt="all_diverged")
    wreck = _lowest_wreck(rounds, last)
    diverged_at = 2.0**wreck if math.isfinite(wreck) else None
    extrapolation = max(1.0, real_steps / last.steps)
    if not any(trials.learned for trials in rounds if trials.has_survivor):
        return Verdict(
            None, None, None, diverged_at, last.steps, extrapolation, None, "nothing_learned"
        )

    gain = gain_correction(gains, last.steps, real_steps)
    shift = length_correction(last) + gain
    # If the real run's steps are the larger, it also blows up at a lower rate.
    ceiling = min(wreck - MARGIN, last.highest_calm) + min(0, gain)
    power = min(last.vertex + shift, ceiling)
    doubt = _doubt(rounds, last, wreck)
    reach = 1 + (doubt is not None) + max(0, math.log2(extrapolation / FAR)) / 4
    low = min(power - reach, last.tied[0] + shift)
    high = min(max(power + reach, last.tied[-1] + shift), wreck - 1)
    confidence: Confidence = "low" if doubt else "high" if high - low < 2.01 else "medium"
    return Verdict(
        2**power, 2**low, 2**high, diverged_at, last.steps, extrapolation, confidence, doubt
    )


def length_correction(trials: Round) -> float:
    """Doublings from the trials' best rate to the real run's, judged by the best trial's curve.

    A trial that ends in mid-descent rewards speed, and favours a higher rate than a long run does.
    One that levelled off early had no time to recover from a high rate, and favours a lower one.
    """
    if not trials.learned_clearly:
        return -_MOST_CORRECTION
    shift = _SLOPE * math.log2(_NEUTRAL_SHARE / max(trials.leader.late_share, 1e-9))
    return min(max(shift, -_MOST_CORRECTION), _MOST_CORRECTION)


def gain_correction(gains: Sequence[float], trial_steps: int, real_steps: int) -> float:
    """Doublings that make up for the optimizer's steps being larger or smaller in a short trial.

    >>> gain_correction([4.0, 1.0], 1, 100), gain_correction([1.0] * 9, 3, 100)
    (0.8, 0.0)
    >>> gain_correction([1.0, 4.0], 1, 100)
    -1.7
    """
    if not gains:
        return 0.0

    def mean_power(steps: int) -> float:
        places = (int((i + 0.5) * steps / trial_steps) for i in range(trial_steps))
        return statistics.fmean(math.log2(gains[min(at, len(gains) - 1)]) for at in places)

    whole = mean_power(trial_steps) - mean_power(real_steps)
    return max(-2.0, min(_GAIN_SHARE * whole, whole + _MOST_LEFT_OUT, 1.0))


def _lowest_wreck(rounds: list[Round], last: Round) -> float:
    """A shorter trial has a shorter warm-up, so its wreck is void if a higher rate then won a
    longer round. A win at the same rate may be luck."""
    earlier = (p for trials in rounds if trials.steps < last.steps for p in trials.wrecked)
    later = (p for trials in rounds if trials.steps >= last.steps for p in trials.wrecked)
    return min([*(power for power in earlier if power >= last.best), *later], default=math.inf)


def _doubt(rounds: list[Round], last: Round, wreck: float) -> Doubt | None:
    if not last.learned_clearly:
        return "faint"
    if last is rounds[0]:
        return "scouts"
    return None if is_settled(last, wreck - MARGIN) else "unbracketed"
