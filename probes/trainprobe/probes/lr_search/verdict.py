"""From the trials' reading to a rate, a band, and how far to trust them."""

import math
from dataclasses import dataclass, replace

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading, about_the_run
from trainprobe.probes.lr_model.forecast import MARGIN, Forecast
from trainprobe.probes.lr_model.model import RateModel, weighted_sum
from trainprobe.probes.lr_search.rung import Rung
from trainprobe.probes.lr_search.search import Search
from trainprobe.reporting.events import Confidence

#: A change must be this likely to beat the user's own rate, as the forecast has it.
WORTH_CHANGING = 0.85
# A rate within this many doublings of one that ruined a trial is not kept.
_TOO_NEAR = 0.5
_BAND_MASS = 0.8
_MEDIUM_CONFIDENCE = 2 / 3


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Without a `forecast`, no trial learned, and `lr` is at most a rate that did no harm."""

    lr: float | None
    forecast: Forecast | None = None
    is_kept: bool = False
    lr_low: float | None = None
    lr_high: float | None = None
    diverged_at: float | None = None
    trial_steps: int | None = None
    confidence: Confidence | None = None
    chance_of_hit: float | None = None
    #: That the forecast's own answer, which `lr` is unless it is kept, beats the user's rate.
    chance_to_beat_own: float | None = None
    #: For a run with no decay: the peak rate with a cosine decay.
    decayed_lr: float | None = None
    #: The step near which the validation loss is likely to turn up.
    overfits_at: int | None = None


def decide(model: RateModel, search: Search) -> Verdict:
    if (reading := search.reading()) is None:
        return _without_reading(search)
    facts = search.facts
    forecast = Forecast.of(model, model.search, facts, reading).given_own(facts.own_lr)
    own, power, chance = forecast.prior, forecast.answer, None
    is_kept = False
    if own is not None:
        chance = forecast.chance_to_beat(power, own)
        is_kept = chance < WORTH_CHANGING and own < reading.ruinous - _TOO_NEAR
        power = own if is_kept else power
    low, high = forecast.interval(_BAND_MASS)
    hit = forecast.chance_of_hit(power)
    overfits = weighted_sum(model.overfitting.log_odds, about_the_run(facts)) > 0
    return Verdict(
        lr=facts.own_lr if is_kept else _rounded(power),
        forecast=forecast,
        is_kept=is_kept,
        lr_low=_rounded(min(low, power - 0.25)),
        lr_high=_rounded(max(high, power + 0.25)),
        diverged_at=_finite_rate(reading.ruinous),
        trial_steps=round(reading.steps),
        confidence=_confidence(model, hit),
        chance_of_hit=hit,
        chance_to_beat_own=chance,
        decayed_lr=None if facts.decays or overfits else _rounded(decayed(model, facts, reading)),
        overfits_at=round(model.overfitting.turning_point * facts.steps) if overfits else None,
    )


def decayed(model: RateModel, facts: RunFacts, reading: Reading) -> float:
    """The answer for the same run under a cosine decay, whose mean rate is half its peak."""
    moved = replace(reading, centre=reading.centre + model.decay.shift)
    return Forecast.of(model, model.search, with_decay(facts), moved).answer


def with_decay(facts: RunFacts) -> RunFacts:
    return replace(facts, mean_share=0.5, last_share=0.0)


def _confidence(model: RateModel, chance_of_hit: float) -> Confidence:
    if chance_of_hit >= model.calibration.high:
        return "high"
    return "medium" if chance_of_hit >= _MEDIUM_CONFIDENCE else "low"


def _without_reading(search: Search) -> Verdict:
    """Where only the higher rates did harm, the model answers to the rate, and may only be slow."""
    own, last = search.facts.own_lr, search.rungs[-1] if search.rungs else None
    if last is None:
        return Verdict(lr=own, is_kept=True, confidence="low") if own else Verdict(lr=None)
    unsure = Verdict(lr=None, diverged_at=_finite_rate(last.ruinous), trial_steps=last.steps)
    # Where even the lowest rate did harm, the rate may not be the cause.
    if not min(min(rung.trials) for rung in search.rungs) < last.ruinous < math.inf:
        return unsure
    is_kept = 0 < own <= 2 ** (last.ruinous - MARGIN)
    lr = own if is_kept else _rounded(last.ruinous - 2 * MARGIN)
    if is_kept and _has_done_worse(last, math.log2(own)):
        is_kept, lr = False, _rounded(last.best - 1)
    return replace(unsure, lr=lr, is_kept=is_kept, confidence="low")


def _has_done_worse(rung: Rung, power: float) -> bool:
    """Than no training, while a lower rate did better. That proves nothing, but is all there is."""
    nearest = min(rung.trials, key=lambda tried: abs(tried - power))
    scores = rung.trials[rung.best].score, rung.untrained.score, rung.trials[nearest].score
    return rung.best < nearest < power + 1 and scores[0] < scores[1] < scores[2]


def _rounded(power: float) -> float:
    return float(f"{2**power:.3g}")


def _finite_rate(power: float) -> float | None:
    return 2.0**power if math.isfinite(power) else None
