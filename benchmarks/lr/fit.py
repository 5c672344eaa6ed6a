"""Fit the learning-rate model to the families that are not held out, and write `model.json`.

    python -m benchmarks.lr.fit

It prints how the fit does on each of those families when that family is left out of it, and the
loss and the harm at each threshold for changing the learning rate.
"""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from unittest.mock import patch

import numpy as np
from scipy import optimize, special, stats

from benchmarks.lr.answers import Answer, figures, outcomes, search_answer
from benchmarks.lr.grading import mean_losses
from benchmarks.lr.replay import Recording, recordings
from trainprobe.probes.lr_model.facts import with_decay
from trainprobe.probes.lr_model.features import Reading, about_the_run, features
from trainprobe.probes.lr_model.forecast import (
    DEGREES_OF_FREEDOM,
    Floats,
    Forecast,
    lost_share,
)
from trainprobe.probes.lr_model.model import (
    MODEL_FILE,
    Calibration,
    Decay,
    LrModel,
    Overfitting,
    Regression,
    ValleyShape,
    Weights,
)
from trainprobe.probes.lr_search import verdict
from trainprobe.probes.lr_search.search import RungSearch

#: `None` is the default.
BUDGETS = (0.02, 0.06, 0.12, 0.25, None)
_OF_LENGTH = ("constant", "longer", "longer_without_decay", "weight_decay", "gain")
_SHIFT = (*_OF_LENGTH, "longer_batch", "no_decay", "large_steps", "batch_norm", "memorising_easily")
_SPREAD = ("constant", "longer", "overtraining", "progress", "flatness")
# Each weight's prior is a standard normal, against each workload's evidence counted once.
_PENALTY = 0.5
_THRESHOLDS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.95)


@dataclass(frozen=True)
class Case:
    """One workload, with the searches that were replayed on it."""

    recording: Recording
    searches: dict[float | None, list[RungSearch]]

    @cached_property
    def readings(self) -> list[Reading]:
        found = (search.reading() for row in self.searches.values() for search in row)
        return [reading for reading in found if reading]


def replayed(recording: Recording) -> Case:
    return Case(recording, {budget: recording.searches(budget) for budget in BUDGETS})


def _named(names: Sequence[str], values: Iterable[float]) -> Weights:
    return {name: round(float(value), 3) for name, value in zip(names, values, strict=True)}


def _logistic(x: Sequence[Sequence[float]], outcomes: Sequence[bool]) -> list[float]:
    signed = np.array(x) * np.where(outcomes, 1, -1)[:, None]
    found = optimize.minimize(lambda w: -special.log_expit(signed @ w).sum(), np.zeros(len(x[0])))
    return [round(float(weight), 3) for weight in found.x]


def fit_regression(
    read: list[tuple[Recording, list[Reading]]], shift: Sequence[str], spread: Sequence[str]
) -> Regression:
    """Maximize the likelihood that the best learning rate is among those that tie in the sweep.

    A workload's readings share one vote.
    """
    rows = [(each, reading, 1 / len(row)) for each, row in read for reading in row]
    known = [features(each.facts, reading) for each, reading, _ in rows]
    x, z = (np.array([[row[name] for name in names] for row in known]) for names in (shift, spread))
    ends = np.array([np.subtract(each.tied, reading.centre) for each, reading, _ in rows]).T
    votes = np.array([vote for *_, vote in rows])

    def objective(weights: Floats) -> tuple[float, Floats]:
        scale = np.exp(z @ weights[len(shift) :])
        t = (ends - x @ weights[: len(shift)]) / scale
        mass = np.diff(special.stdtr(DEGREES_OF_FREEDOM, t), axis=0)[0] + 1e-12
        pull = votes * stats.t.pdf(t, DEGREES_OF_FREEDOM) / mass * [[-1], [1]]
        gradient = np.r_[pull.sum(0) / scale @ x, (pull * t).sum(0) @ z]
        value = -votes @ np.log(mass) + _PENALTY * weights @ weights
        return float(value), gradient + 2 * _PENALTY * weights

    best = optimize.minimize(objective, np.zeros(len(shift) + len(spread)), jac=True).x
    return Regression(
        shift=_named(shift, best[: len(shift)]), log_spread=_named(spread, best[len(shift) :])
    )


def fit_valley(corpus: list[Recording]) -> ValleyShape:
    """Fit by least squares, over the learning rates within 8x of the best."""
    names, points = ("constant", "overtraining"), []
    for each in corpus:
        losses, known = mean_losses(each.truth), about_the_run(each.facts)
        best = min(losses.values())
        for power, loss in losses.items():
            lost = min(1, (loss - best) / (each.truth["untrained"] - best))
            points.append([power - each.best_power, lost, *(known[name] for name in names)])
    distance, lost_shares, *x = np.array([point for point in points if abs(point[0]) <= 3]).T

    def errors(weights: Floats) -> Floats:
        return np.asarray(lost_share(distance, *np.exp(weights.reshape(2, -1) @ x)) - lost_shares)

    found = optimize.least_squares(errors, [2, 0, -1, 0]).x
    return ValleyShape(log_width=_named(names, found[:2]), log_skew=_named(names, found[2:]))


def fit_decay(model: LrModel, cases: list[Case]) -> Decay:
    shifts, errors, gains = [], [], []
    for case in cases:
        if twin := (flat := case.recording).twin:
            for reading in case.readings:
                before, after = (
                    Forecast.of(model, model.search, facts, reading).location
                    for facts in (flat.facts, with_decay(flat.facts))
                )
                shifts.append(twin.best_power - after)
                errors.append(twin.best_power - flat.best_power - (after - before))
            without, decayed = (min(mean_losses(each.truth).values()) for each in (flat, twin))
            gains.append((without - decayed) / abs(without))
    low, median, high = (round(gain, 3) for gain in statistics.quantiles(gains))
    return Decay(
        shift=round(statistics.median(shifts), 3),
        spread=round(statistics.stdev(errors), 3),
        gains=(low, median, high),
    )


def fit_gain_scale(answers: list[Answer]) -> float:
    """The scale at which half of the changes gain more than predicted, from answers at scale 1."""
    ratios = []
    for answer in answers:
        if gain := answer.verdict.gain:
            baseline = answer.recording.loss_of(answer.recording.facts.own_lr)
            ratios.append((baseline - answer.loss) / abs(answer.loss) / (gain / (1 - gain)))
    return round(statistics.median(ratios), 3)


def fit_overfitting(corpus: list[Recording]) -> Overfitting:
    names, turns = ("constant", "memorising"), [each.turning_point for each in corpus]
    x = [[about_the_run(each.facts)[name] for name in names] for each in corpus]
    weights = _logistic(x, [turn is not None for turn in turns])
    median = statistics.median(turn for turn in turns if turn)
    return Overfitting(log_odds=_named(names, weights), turning_point=median)


def fit(cases: list[Case]) -> LrModel:
    """Fit every part of the model but its calibration."""
    corpus = [case.recording for case in cases]
    searched = [(case.recording, case.readings) for case in cases]
    model = LrModel(
        search=fit_regression(searched, (*_SHIFT, "open_side", "coarse"), _SPREAD),
        range_test=fit_regression([(r, r.range_readings) for r in corpus], _SHIFT, ["constant"]),
        valley=fit_valley(corpus),
        calibration=Calibration(),
        decay=Decay(shift=0, gains=(0, 0, 0)),
        overfitting=fit_overfitting(corpus),
    )
    return model.model_copy(update={"decay": fit_decay(model, cases)})


def left_out(cases: list[Case]) -> Iterator[tuple[LrModel, Case]]:
    """Each case, with a model that was fitted without its family."""
    for family in dict.fromkeys(case.recording.entry.family for case in cases):
        model = fit([case for case in cases if case.recording.entry.family != family])
        yield from ((model, case) for case in cases if case.recording.entry.family == family)


def fit_calibration(answers: list[Answer]) -> Calibration:
    """Fit to the answers of uncalibrated models, whose chances are raw probability masses."""
    stated = [answer for answer in answers if answer.chance_of_hit]
    x = [[1, special.logit(answer.chance_of_hit)] for answer in stated]
    intercept, slope = _logistic(x, [answer.is_hit for answer in stated])
    return Calibration(intercept=intercept, slope=slope)


def main() -> None:
    cases = [replayed(recording) for recording in recordings("fit")]
    folds = list(left_out(cases))

    def answers(budget: float | None, calibration: Calibration) -> list[Answer]:
        return [
            search_answer(model.model_copy(update={"calibration": calibration}), case.recording, s)
            for model, case in folds
            for s in case.searches[budget]
        ]

    plain = [answer for budget in BUDGETS for answer in answers(budget, Calibration())]
    calibration, model = fit_calibration(plain), fit(cases)
    valley = model.valley.model_copy(update={"gain_scale": fit_gain_scale(plain)})
    model = model.model_copy(update={"calibration": calibration, "valley": valley})
    MODEL_FILE.write_text(model.model_dump_json(indent=2) + "\n")
    print(f"{len(cases)} workloads, each with its family left out of the fit:")
    for budget in BUDGETS:
        print(f"budget {budget or 'default'}:", figures(answers(budget, calibration)))
    for threshold in _THRESHOLDS:
        with patch.object(verdict, "WORTH_CHANGING", threshold):
            print(f"changing from a chance of {threshold}:", outcomes(answers(None, calibration)))


if __name__ == "__main__":
    main()
