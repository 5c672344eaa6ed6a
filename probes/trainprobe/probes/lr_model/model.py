"""The fitted numbers, which ship as `model.json`. `python -m benchmarks.corpus.fit` writes it."""

import math
from functools import cache
from pathlib import Path

from pydantic import BaseModel

MODEL_FILE = Path(__file__).with_name("model.json")
Weights = dict[str, float]


class Regression(BaseModel):
    """The real run's best rate less a reading's centre, in doublings, follows Student's t.

    Its location and the logarithm of its scale are each a weighted sum of the features.
    """

    shift: Weights
    log_spread: Weights


class ValleyShape(BaseModel):
    """The logarithm of the doublings from the best rate at which most of a run's gain is lost."""

    below: Weights
    above: Weights


class Decay(BaseModel):
    """What a cosine decay changed, in recorded runs that had none."""

    #: Doublings of the best rate, beyond what the features explain.
    shift: float
    #: The quartiles of the share of the final loss that it took away.
    gains: tuple[float, float, float]


class Overfitting(BaseModel):
    """Whether the validation loss turns up before the end, at twice the best rate."""

    log_odds: Weights
    #: The median share of such a run after which that loss was lowest.
    turning_point: float


class RateModel(BaseModel):
    search: Regression
    range_test: Regression
    valley: ValleyShape
    #: The mean doublings from the middle of the rates that tie for best to the outermost.
    tie: float
    #: The least chance of a hit at which answers hit nine times in ten, in families left out.
    high_confidence: float
    decay: Decay
    overfitting: Overfitting


@cache
def shipped_model() -> RateModel:
    return RateModel.model_validate_json(MODEL_FILE.read_text())


def weighted_sum(weights: Weights, features: dict[str, float]) -> float:
    return math.fsum(weight * features[name] for name, weight in weights.items())
