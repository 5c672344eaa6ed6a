"""Turn the trials into one of three answers: change the learning rate, keep it, or unsure."""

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
from trainprobe.probes.lr_model.model import LrModel
from trainprobe.probes.lr_search.rung import Rung
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.reporting.events import Confidence
from trainprobe.trials.comparison import is_better
from trainprobe.trials.trial import TrialResult

Action = Literal["change", "keep", "unsure"]
#: The min chance of beating the baseline for a change. `benchmarks.lr.fit` shows the trade-off.
WORTH_CHANGING = 0.9
#: The search may end early once its answer should end within this fraction of the best loss.
SETTLED = 0.04
# A decay won at its best learning rate in every recorded pair, so even odds are enough.
_WORTH_DECAYING = 0.5
# Trials that are over this many times shorter than the run cannot confirm a learning rate.
_MAX_EXTRAPOLATION = 96
# Such trials raise a proven learning rate by at most this many doublings, since too high is far
# worse than too low.
_MAX_RAISE = 2
# A change of fewer doublings than this is not worth advising.
_MIN_CHANGE = 0.5
# A baseline within this many doublings of a trial that diverged is not kept.
_TOO_NEAR = 0.5
_BAND_MASS = 0.8
_MEDIUM_CONFIDENCE = 2 / 3
# Between full runs on one seed, a smaller relative gain may well be luck.
_MIN_GAIN = 0.01
# Three equally likely values with a standard deviation of 1.
_DEVIATIONS = (-math.sqrt(1.5), 0, math.sqrt(1.5))


@dataclass(frozen=True, kw_only=True)
class LrVerdict:
    """The search's answer.

    If no trial learned, there is no `lr_low` or `lr_high`, and `lr` is at best a learning rate that
    did no harm.
    """

    #: The advised peak learning rate. It is the baseline's unless `action` is "change".
    lr: float | None
    action: Action = "change"
    #: Whether a decay replaces the user's schedule, and the run's length if it is shortened.
    adds_decay: bool = False
    steps: int | None = None
    #: In either case: the learning rate for the user's unchanged schedule and length.
    plain_lr: float | None = None
    forecast: Forecast | None = None
    lr_low: float | None = None
    lr_high: float | None = None
    diverged_at: float | None = None
    trial_steps: int | None = None
    confidence: Confidence | None = None
    chance_of_hit: float | None = None
    #: The chance that `lr` beats the baseline or, if that is kept, that the best guess would.
    chance_to_beat_own: float | None = None
    #: The fraction of the baseline's final loss that the change should remove.
    gain: float | None = None
    #: The final scores of full runs: the best that was tried, and the baseline.
    measured: tuple[float, float] | None = None
    #: For a run that is left with no decay: the peak learning rate if it had one.
    decayed_lr: float | None = None
    #: The step near which the validation loss is likely to start rising.
    overfits_at: int | None = None

    @property
    def is_kept(self) -> bool:
        return self.action != "change"

    @property
    def is_settled(self) -> bool:
        """Whether longer trials are unlikely to find a clearly better learning rate.

        A change is never settled, since longer trials may show that it goes too far.
        """
        if not (self.forecast and self.lr and self.action == "keep"):
            return False
        return self.forecast.regret(math.log2(self.lr)) < SETTLED


def decide(model: LrModel, search: RungSearch) -> LrVerdict:
    """Predict the verdict from short trials."""
    if (reading := search.reading()) is None:
        return _without_reading(search)
    facts = search.baseline_facts
    if not search.adds_decay:
        return _for_baseline_schedule(model, facts, reading)
    undecayed = replace(reading, centre=reading.centre - model.decay.shift)
    plain = _for_baseline_schedule(model, facts, undecayed)
    assert plain.forecast
    forecast = Forecast.of(model, model.search, search.facts, reading)
    # With the decay, this learning rate is as far from the best as the baseline is without it.
    shift = forecast.location - plain.forecast.location
    equivalent_lr = facts.own_lr * 2**shift
    forecast = forecast.given_baseline(equivalent_lr).given_runs(facts.orderings, shift)
    cases = itertools.product(_DEVIATIONS, model.decay.gains) if equivalent_lr else ()
    baseline_cases = [
        (math.log2(equivalent_lr) + model.decay.spread * off, lead) for off, lead in cases
    ]
    verdict = _predict(facts, reading, forecast, baseline_cases, _WORTH_DECAYING)
    if verdict.is_kept:
        return replace(verdict, action="unsure", confidence="low")
    return replace(verdict, adds_decay=True, plain_lr=plain.lr)


def _for_baseline_schedule(model: LrModel, facts: RunFacts, reading: Reading) -> LrVerdict:
    forecast = Forecast.of(model, model.search, facts, reading).given_baseline(facts.own_lr)
    forecast = forecast.given_runs(facts.orderings)
    baseline_cases = [] if forecast.prior is None else [(forecast.prior, 0.0)]
    verdict = _predict(facts, reading, forecast, baseline_cases, WORTH_CHANGING)
    if model.overfitting.chance(facts) > 0.5:
        return replace(verdict, overfits_at=round(model.overfitting.turning_point * facts.steps))
    if facts.decays:
        return verdict
    return replace(verdict, decayed_lr=_rounded_lr(decayed(model, facts, reading)))


def _predict(
    facts: RunFacts,
    reading: Reading,
    forecast: Forecast,
    baseline_cases: Sequence[tuple[float, float]],
    min_chance: float,
) -> LrVerdict:
    """Move from the baseline towards the forecast's answer as far as a gain is likely.

    `baseline_cases` are equally likely descriptions of the baseline. Each is its power, and the
    lead over it that comes from the schedule alone.
    """

    def odds(power: float) -> tuple[float, ...]:
        against = (forecast.against(power, *case) for case in baseline_cases)
        return tuple(map(statistics.fmean, zip(*against, strict=True)))

    is_far = facts.steps > _MAX_EXTRAPOLATION * reading.steps
    power, chance, excess = forecast.answer, None, 0.0
    action: Action = "change"
    if forecast.prior is not None:
        baseline = math.log2(facts.own_lr)
        proven = max([forecast.prior, *(each.better for each in forecast.orderings)])
        furthest = min(power, proven + _MAX_RAISE) if is_far else power
        candidates = _candidate_powers(forecast.prior, furthest)
        safe = (each for each in candidates if each <= forecast.ceiling)
        sure = next((each for each in safe if odds(each)[0] >= min_chance), None)
        is_kept = sure is None and baseline < reading.diverged_power - _TOO_NEAR
        chance, excess = odds(power := power if sure is None else sure)
        if is_kept:
            power, action = baseline, "unsure"
    # Only the trials can confirm the baseline: that the user chose it is no proof.
    hit = (forecast if action == "change" else replace(forecast, prior=None)).chance_of_hit(power)
    is_likely = hit >= _MEDIUM_CONFIDENCE and not is_far
    action = "keep" if action == "unsure" and is_likely else action
    low, high = forecast.interval(_BAND_MASS)
    return LrVerdict(
        lr=_rounded_lr(power) if action == "change" else facts.own_lr,
        action=action,
        forecast=forecast,
        lr_low=_rounded_lr(min(low, power - 0.25)),
        lr_high=_rounded_lr(max(min(high, reading.diverged_power), power + 0.25)),
        diverged_at=_finite_lr(reading.diverged_power),
        trial_steps=round(reading.steps),
        confidence="medium" if is_likely else "low",
        chance_of_hit=hit,
        chance_to_beat_own=chance,
        gain=excess / (1 + excess) if action == "change" and excess > 0 else None,
    )


def _candidate_powers(baseline: float, first: float) -> list[float]:
    """Return the powers that may be advised, from the best guess back towards the baseline.

    A smaller change gains less, but is less likely to overshoot.

    >>> _candidate_powers(-10, -9)
    [-9, -9.25, -9.5]
    """
    shorter = np.arange(abs(first - baseline) - 0.25, _MIN_CHANGE - 0.01, -0.25)
    return [first, *(baseline + math.copysign(step, first - baseline) for step in shorter)]


def measure(
    search: RungSearch, rung: Rung, baseline: TrialResult, predicted: LrVerdict
) -> LrVerdict:
    """Decide the verdict from full runs at several learning rates and at the baseline."""
    best, baseline_lr = rung.trials[rung.best], search.facts.own_lr
    power = math.log2(baseline_lr) if baseline_lr else -math.inf
    gain = (baseline.score - best.score) / abs(baseline.score or 1) if baseline.scores else 1.0
    is_near_best = abs(power - rung.best) <= 1 and not search.adds_decay
    is_clear = gain > _MIN_GAIN and is_better(best, baseline)
    is_near_divergence = power > rung.diverged_power - _TOO_NEAR and not search.adds_decay
    changes = is_near_divergence or (is_clear if is_near_best else gain > 0)
    power = rung.best if changes else power
    decayed_lr = None
    if predicted.decayed_lr and predicted.forecast:
        decayed_power = math.log2(predicted.decayed_lr) + power - predicted.forecast.answer
        decayed_lr = _rounded_lr(decayed_power)
    return LrVerdict(
        lr=_rounded_lr(power) if changes else baseline_lr,
        action="change" if changes else "keep",
        adds_decay=changes and search.adds_decay,
        plain_lr=(predicted.plain_lr or baseline_lr) if changes and search.adds_decay else None,
        lr_low=_rounded_lr(min(rung.best - 1, power - 0.25)),
        lr_high=_rounded_lr(max(rung.best + 1, power + 0.25)),
        diverged_at=_finite_lr(rung.diverged_power),
        trial_steps=rung.steps,
        confidence="low" if rung.open_side else "high",
        gain=gain if changes and baseline.scores and gain > 0 else None,
        measured=(best.score, baseline.score),
        decayed_lr=decayed_lr,
    )


def decayed(model: LrModel, facts: RunFacts, reading: Reading) -> float:
    """Return the best power for the run under a cosine decay, from trials that had none."""
    moved = replace(reading, centre=reading.centre + model.decay.shift)
    return Forecast.of(model, model.search, with_decay(facts), moved).answer


def _without_reading(search: RungSearch) -> LrVerdict:
    """Decide the verdict when no trial learned.

    If only the higher learning rates did harm, the model does respond to training, and may just be
    slow to start.
    """
    baseline_lr, last = search.facts.own_lr, search.rungs[-1] if search.rungs else None
    if last is None:
        return LrVerdict(
            lr=baseline_lr or None, action="unsure", confidence="low" if baseline_lr else None
        )
    unsure = LrVerdict(
        lr=None,
        action="unsure",
        diverged_at=_finite_lr(last.diverged_power),
        trial_steps=last.steps,
    )
    # If even the lowest learning rate did harm, the cause may lie elsewhere.
    if not min(min(rung.trials) for rung in search.rungs) < last.diverged_power < math.inf:
        return unsure
    if not 0 < baseline_lr <= 2 ** (last.diverged_power - MARGIN):
        power = last.diverged_power - 2 * MARGIN
    elif _has_done_worse(last, math.log2(baseline_lr)):
        power = last.best - 1
    else:
        return replace(unsure, lr=baseline_lr, confidence="low")
    return replace(unsure, lr=_rounded_lr(power), action="change", confidence="low")


def _has_done_worse(rung: Rung, power: float) -> bool:
    """Return whether the trial near `power` did worse than no training, and a lower one better.

    The differences are within the noise, but they are the only evidence.
    """
    nearest = min(rung.trials, key=lambda tried: abs(tried - power))
    scores = rung.trials[rung.best].score, rung.untrained.score, rung.trials[nearest].score
    return rung.best < nearest < power + 1 and scores[0] < scores[1] < scores[2]


def _rounded_lr(power: float) -> float:
    return float(f"{2**power:.3g}")


def _finite_lr(power: float) -> float | None:
    return 2.0**power if math.isfinite(power) else None
