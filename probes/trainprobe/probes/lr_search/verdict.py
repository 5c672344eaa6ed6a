"""From the trials to one of three answers: change the rate, keep it, or cannot tell yet."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trainprobe.probes.lr_model.facts import RunFacts, with_decay
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.forecast import MARGIN, Forecast
from trainprobe.probes.lr_model.model import RateModel
from trainprobe.probes.lr_search.rung import Rung
from trainprobe.probes.lr_search.search import Search
from trainprobe.reporting.events import Confidence
from trainprobe.trials.comparison import is_better
from trainprobe.trials.trial import TrialResult

Action = Literal["change", "keep", "unsure"]
#: How likely a change of rate must be to beat the user's. `benchmarks.lr.fit` shows the trade.
WORTH_CHANGING = 0.9
#: The search may end early once its answer is expected to end within this share of the best.
SETTLED = 0.04
# A decay won at its best rate in every recorded pair, so it needs only to be the better bet.
_WORTH_DECAYING = 0.5
# Trials that are further than this from the run's length vouch for no rate.
_MOST_EXTRAPOLATION = 96
# They go at most this many doublings above a rate that the user trains at: too high is far worse.
_MOST_RAISE = 2
# A step towards the best guess is no advice if it is fewer doublings than this.
_LEAST_STEP = 0.5
# A rate within this many doublings of one that ruined a trial is not kept.
_TOO_NEAR = 0.5
_BAND_MASS = 0.8
_MEDIUM_CONFIDENCE = 2 / 3
# Between whole runs of one seed, a smaller share of the loss may well be luck.
_LEAST_GAIN = 0.01
# Three equally likely values with a standard deviation of 1.
_DEVIATIONS = (-math.sqrt(1.5), 0, math.sqrt(1.5))


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """With no band, no trial learned, and `lr` is at most a rate that did no harm."""

    #: The peak rate of the advised run. Unless `action` is to change, it is the user's.
    lr: float | None
    action: Action = "change"
    #: Whether that run has a decay in place of the user's schedule, and its length if it is cut.
    adds_decay: bool = False
    steps: int | None = None
    #: For such a run: the rate for the user's schedule and length.
    plain_lr: float | None = None
    forecast: Forecast | None = None
    lr_low: float | None = None
    lr_high: float | None = None
    diverged_at: float | None = None
    trial_steps: int | None = None
    confidence: Confidence | None = None
    chance_of_hit: float | None = None
    #: That `lr` beats the user's rate; or, if that stays, that the forecast's best guess would.
    chance_to_beat_own: float | None = None
    #: The share of the user's final loss that the change should take away.
    gain: float | None = None
    #: The final scores of whole runs: the best that was tried, and the user's.
    measured: tuple[float, float] | None = None
    #: For a run that is left with no decay: the peak rate with one.
    decayed_lr: float | None = None
    #: The step near which the validation loss is likely to turn up.
    overfits_at: int | None = None

    @property
    def is_kept(self) -> bool:
        return self.action != "change"

    @property
    def is_settled(self) -> bool:
        """Whether longer trials are unlikely to find a plainly better rate. A change is never
        settled, since they may yet show that it goes too far."""
        if not (self.forecast and self.lr and self.action == "keep"):
            return False
        return self.forecast.regret(math.log2(self.lr)) < SETTLED


def decide(model: RateModel, search: Search) -> Verdict:
    """From short trials."""
    if (reading := search.reading()) is None:
        return _without_reading(search)
    facts = search.own_facts
    if not search.adds_decay:
        return _for_own_schedule(model, facts, reading)
    undecayed = replace(reading, centre=reading.centre - model.decay.shift)
    plain = _for_own_schedule(model, facts, undecayed)
    assert plain.forecast
    forecast = Forecast.of(model, model.search, search.facts, reading)
    # Under the decay, this rate is as far from the best as the user's is without one.
    shift = forecast.location - plain.forecast.location
    alike = facts.own_lr * 2**shift
    forecast = forecast.given_own(alike).given_runs(facts.orderings, shift)
    cases = itertools.product(_DEVIATIONS, model.decay.gains) if alike else ()
    rivals = [(math.log2(alike) + model.decay.spread * off, lead) for off, lead in cases]
    verdict = _predicted(facts, reading, forecast, rivals, _WORTH_DECAYING)
    if verdict.is_kept:
        return replace(verdict, action="unsure", confidence="low")
    return replace(verdict, adds_decay=True, plain_lr=plain.lr)


def _for_own_schedule(model: RateModel, facts: RunFacts, reading: Reading) -> Verdict:
    forecast = Forecast.of(model, model.search, facts, reading).given_own(facts.own_lr)
    forecast = forecast.given_runs(facts.orderings)
    rivals = [] if forecast.prior is None else [(forecast.prior, 0.0)]
    verdict = _predicted(facts, reading, forecast, rivals, WORTH_CHANGING)
    if model.overfitting.chance(facts) > 0.5:
        return replace(verdict, overfits_at=round(model.overfitting.turning_point * facts.steps))
    if facts.decays:
        return verdict
    return replace(verdict, decayed_lr=_rounded(decayed(model, facts, reading)))


def _predicted(
    facts: RunFacts,
    reading: Reading,
    forecast: Forecast,
    rivals: Sequence[tuple[float, float]],
    least_chance: float,
) -> Verdict:
    """`rivals` are equally likely accounts of the user's run: its rate, and our lead over it."""

    def odds(power: float) -> tuple[float, ...]:
        against = (forecast.against(power, *rival) for rival in rivals)
        return tuple(map(statistics.fmean, zip(*against, strict=True)))

    is_far = facts.steps > _MOST_EXTRAPOLATION * reading.steps
    power, chance, excess = forecast.answer, None, 0.0
    action: Action = "change"
    if forecast.prior is not None:
        own = math.log2(facts.own_lr)
        proven = max([forecast.prior, *(each.better for each in forecast.orderings)])
        steps = _steps_back(forecast.prior, min(power, proven + _MOST_RAISE) if is_far else power)
        safe = (step for step in steps if step <= forecast.ceiling)
        sure = next((step for step in safe if odds(step)[0] >= least_chance), None)
        is_kept = sure is None and own < reading.ruinous - _TOO_NEAR
        chance, excess = odds(power := power if sure is None else sure)
        if is_kept:
            power, action = own, "unsure"
    # The trials alone must vouch for the user's rate: that the user chose it is no proof.
    hit = (forecast if action == "change" else replace(forecast, prior=None)).chance_of_hit(power)
    is_likely = hit >= _MEDIUM_CONFIDENCE and not is_far
    action = "keep" if action == "unsure" and is_likely else action
    low, high = forecast.interval(_BAND_MASS)
    return Verdict(
        lr=_rounded(power) if action == "change" else facts.own_lr,
        action=action,
        forecast=forecast,
        lr_low=_rounded(min(low, power - 0.25)),
        lr_high=_rounded(max(min(high, reading.ruinous), power + 0.25)),
        diverged_at=_finite_rate(reading.ruinous),
        trial_steps=round(reading.steps),
        confidence="medium" if is_likely else "low",
        chance_of_hit=hit,
        chance_to_beat_own=chance,
        gain=excess / (1 + excess) if action == "change" and excess > 0 else None,
    )


def _steps_back(own: float, first: float) -> list[float]:
    """The rates that may be advised, from the best guess back towards the user's. A shorter step
    gains less, but is less likely to overshoot.

    >>> _steps_back(-10, -9)
    [-9, -9.25, -9.5]
    """
    shorter = np.arange(abs(first - own) - 0.25, _LEAST_STEP - 0.01, -0.25)
    return [first, *(own + math.copysign(step, first - own) for step in shorter)]


def measure(search: Search, rung: Rung, own: TrialResult, predicted: Verdict) -> Verdict:
    """From whole runs at several rates, and the user's `own`."""
    best, own_lr = rung.trials[rung.best], search.facts.own_lr
    power = math.log2(own_lr) if own_lr else -math.inf
    gain = (own.score - best.score) / abs(own.score or 1) if own.scores else 1.0
    is_alike = abs(power - rung.best) <= 1 and not search.adds_decay
    is_clear = gain > _LEAST_GAIN and is_better(best, own)
    is_near_ruin = power > rung.ruinous - _TOO_NEAR and not search.adds_decay
    changes = is_near_ruin or (is_clear if is_alike else gain > 0)
    power = rung.best if changes else power
    decayed_lr = None
    if predicted.decayed_lr and predicted.forecast:
        decayed_lr = _rounded(math.log2(predicted.decayed_lr) + power - predicted.forecast.answer)
    return Verdict(
        lr=_rounded(power) if changes else own_lr,
        action="change" if changes else "keep",
        adds_decay=changes and search.adds_decay,
        plain_lr=(predicted.plain_lr or own_lr) if changes and search.adds_decay else None,
        lr_low=_rounded(min(rung.best - 1, power - 0.25)),
        lr_high=_rounded(max(rung.best + 1, power + 0.25)),
        diverged_at=_finite_rate(rung.ruinous),
        trial_steps=rung.steps,
        confidence="low" if rung.open_side else "high",
        gain=gain if changes and own.scores and gain > 0 else None,
        measured=(best.score, own.score),
        decayed_lr=decayed_lr,
    )


def decayed(model: RateModel, facts: RunFacts, reading: Reading) -> float:
    """The answer for the same run under a cosine decay, from trials that had none."""
    moved = replace(reading, centre=reading.centre + model.decay.shift)
    return Forecast.of(model, model.search, with_decay(facts), moved).answer


def _without_reading(search: Search) -> Verdict:
    """Where only the higher rates did harm, the model answers to the rate, and may only be slow."""
    own, last = search.facts.own_lr, search.rungs[-1] if search.rungs else None
    if last is None:
        return Verdict(lr=own or None, action="unsure", confidence="low" if own else None)
    unsure = Verdict(
        lr=None, action="unsure", diverged_at=_finite_rate(last.ruinous), trial_steps=last.steps
    )
    # Where even the lowest rate did harm, the rate may not be the cause.
    if not min(min(rung.trials) for rung in search.rungs) < last.ruinous < math.inf:
        return unsure
    if not 0 < own <= 2 ** (last.ruinous - MARGIN):
        power = last.ruinous - 2 * MARGIN
    elif _has_done_worse(last, math.log2(own)):
        power = last.best - 1
    else:
        return replace(unsure, lr=own, confidence="low")
    return replace(unsure, lr=_rounded(power), action="change", confidence="low")


def _has_done_worse(rung: Rung, power: float) -> bool:
    """Than no training, while a lower rate did better. That proves nothing, but is all there is."""
    nearest = min(rung.trials, key=lambda tried: abs(tried - power))
    scores = rung.trials[rung.best].score, rung.untrained.score, rung.trials[nearest].score
    return rung.best < nearest < power + 1 and scores[0] < scores[1] < scores[2]


def _rounded(power: float) -> float:
    return float(f"{2**power:.3g}")


def _finite_rate(power: float) -> float | None:
    return 2.0**power if math.isfinite(power) else None
