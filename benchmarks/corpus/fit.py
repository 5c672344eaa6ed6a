"""Fit the rate model to the families that are not kept out, and write the library's `model.json`.

    python -m benchmarks.corpus.fit

It prints how the fit does on each of those families when that family is left out of it.
"""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from benchmarks.accuracy.grading import landmarks, mean_losses
from benchmarks.corpus.answers import Answer, figures, search_answer
from benchmarks.corpus.replay import Recording, recordings
from trainprobe.probes.lr_model.features import Reading, about_the_run, features
from trainprobe.probes.lr_model.forecast import (
    DEGREES_OF_FREEDOM,
    Floats,
    Forecast,
    lost_share,
)
from trainprobe.probes.lr_model.model import (
    MODEL_FILE,
    Decay,
    Overfitting,
    RateModel,
    Regression,
    ValleyShape,
    Weights,
)
from trainprobe.probes.lr_search.search import Search
from trainprobe.probes.lr_search.verdict import with_decay

#: `None` is the default.
BUDGETS = (0.02, 0.06, 0.12, None, 0.5)
_OF_LENGTH = ("constant", "longer", "longer_without_decay", "weight_decay", "gain")
_SHIFT = (*_OF_LENGTH, "longer_batch", "no_decay", "large_steps", "batch_norm", "memorising_easily")
_SPREAD = ("constant", "longer", "overtraining", "progress", "flatness")
# Each weight's prior is a standard normal, against each workload's evidence counted once.
_PENALTY = 0.5
_HIGH_HITS = 0.9


@dataclass(frozen=True)
class Case:
    """One workload, with the searches that were replayed on it."""

    recording: Recording
    searches: dict[float | None, list[Search]]

    @property
    def readings(self) -> list[Reading]:
        found = (search.reading() for row in self.searches.values() for search in row)
        return [reading for reading in found if reading]


def replayed(recording: Recording) -> Case:
    return Case(recording, {budget: recording.searches(budget) for budget in BUDGETS})


def _named(names: Sequence[str], values: Iterable[float]) -> Weights:
    return {name: round(float(value), 3) for name, value in zip(names, values, strict=True)}


def fit_regression(
    read: list[tuple[Recording, list[Reading]]], shift: Sequence[str], spread: Sequence[str]
) -> Regression:
    """By the likelihood that the best rate lies among those that tie for best in the sweep.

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
    """By least squares, over the rates within 8x of the best."""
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

    found = optimize.least_squares(errors, [2, 0, 2, 0]).x
    return ValleyShape(below=_named(names, found[:2]), above=_named(names, found[2:]))


def fit_decay(model: RateModel, cases: list[Case]) -> Decay:
    by_name = {case.recording.entry.name: case.recording for case in cases}
    shifts, gains = [], []
    for case in cases:
        if twin := by_name.get(case.recording.entry.with_decay().name):
            facts = with_decay(case.recording.facts)
            forecasts = (Forecast.of(model, model.search, facts, each) for each in case.readings)
            shifts += [twin.best_power - forecast.location for forecast in forecasts]
            flat, decayed = (min(mean_losses(r.truth).values()) for r in (case.recording, twin))
            gains.append((flat - decayed) / abs(flat))
    low, median, high = (round(gain, 3) for gain in statistics.quantiles(gains))
    return Decay(shift=round(statistics.median(shifts), 3), gains=(low, median, high))


def fit_overfitting(corpus: list[Recording]) -> Overfitting:
    """A logistic regression."""
    names, turns = ("constant", "memorising"), [each.turning_point for each in corpus]
    x = np.array([[about_the_run(each.facts)[name] for name in names] for each in corpus])
    signs = np.array([1 if turn else -1 for turn in turns])
    found = optimize.minimize(lambda w: -special.log_expit(signs * (x @ w)).sum(), np.zeros(2))
    median = statistics.median(turn for turn in turns if turn)
    return Overfitting(log_odds=_named(names, found.x), turning_point=median)


def fit(cases: list[Case]) -> RateModel:
    """No answer of this model has high confidence: `calibrated` settles which may."""
    corpus = [case.recording for case in cases]
    searched = [(case.recording, case.readings) for case in cases]
    model = RateModel(
        search=fit_regression(searched, (*_SHIFT, "open_side", "coarse"), _SPREAD),
        range_test=fit_regression([(r, r.range_readings) for r in corpus], _SHIFT, ["constant"]),
        valley=fit_valley(corpus),
        tie=round(statistics.fmean(r.best_power - landmarks(r.truth)[0] for r in corpus), 3),
        high_confidence=1,
        decay=Decay(shift=0, gains=(0, 0, 0)),
        overfitting=fit_overfitting(corpus),
    )
    return model.model_copy(update={"decay": fit_decay(model, cases)})


def left_out(cases: list[Case]) -> Iterator[tuple[RateModel, Case]]:
    """Each case, with a model that was fitted without its family."""
    for family in dict.fromkeys(case.recording.entry.family for case in cases):
        model = fit([case for case in cases if case.recording.entry.family != family])
        yield from ((model, case) for case in cases if case.recording.entry.family == family)


def calibrated(model: RateModel, answers: list[Answer]) -> RateModel:
    surest = sorted(answers, key=lambda answer: -answer.chance_of_hit)
    hits = np.cumsum([answer.is_hit for answer in surest]) / np.arange(1, len(surest) + 1)
    least = min(
        (a.chance_of_hit for a, h in zip(surest, hits, strict=True) if h >= _HIGH_HITS), default=1
    )
    return model.model_copy(update={"high_confidence": round(least, 3)})


def main() -> None:
    cases = [replayed(recording) for recording in recordings(is_test=False)]
    folds = list(left_out(cases))

    def answers(budget: float | None, high: float) -> list[Answer]:
        return [
            search_answer(model.model_copy(update={"high_confidence": high}), case.recording, each)
            for model, case in folds
            for each in case.searches[budget]
        ]

    model = calibrated(fit(cases), answers(None, 1))
    MODEL_FILE.write_text(model.model_dump_json(indent=2) + "\n")
    print(f"{len(cases)} workloads, each with its family left out of the fit:")
    for budget in BUDGETS:
        print(f"budget {budget or 'default'}:", figures(answers(budget, model.high_confidence)))


if __name__ == "__main__":
    main()
