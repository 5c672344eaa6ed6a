"""The fitted numbers, which ship as `model.json`. `python -m benchmarks.lr.fit` writes it."""

import math
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import about_the_run

MODEL_FILE = Path(__file__).with_name("model.json")
Weights = dict[str, float]


class Regression(BaseModel):
    """The real run's best rate less a reading's centre, in doublings, follows Student's t.

    Its location and the logarithm of its scale are each a weighted sum of the features.
    """

    shift: Weights
    log_spread: Weights


class ValleyShape(BaseModel):
    """Of the real run's loss against its rate: see `lost_share`."""

    log_width: Weights
    log_skew: Weights
    #: From a difference in `lost_share` to one in the final loss, as a share of the lower loss.
    gain_scale: float = 1


class Decay(BaseModel):
    """What a cosine decay changed, in recorded runs that had none."""

    #: Doublings of the best rate, beyond what the features explain.
    shift: float
    #: The standard deviation of the best rate's move about the predicted one, in doublings.
    spread: float = 1
    #: The quartiles of the share of the final loss that it took away.
    gains: tuple[float, float, float]


class Overfitting(BaseModel):
    """Whether the validation loss turns up before the end, at twice the best rate."""

    log_odds: Weights
    #: The median share of such a run after which that loss was lowest.
    turning_point: float

    def chance(self, facts: RunFacts) -> float:
        return 1 / (1 + math.exp(-weighted_sum(self.log_odds, about_the_run(facts))))


class Calibration(BaseModel):
    """Platt scaling, from a forecast's mass near its answer to the hits in families left out."""

    intercept: float = 0
    slope: float = 1

    def chance(self, mass: float) -> float:
        odds = math.exp(self.intercept) * mass**self.slope
        return float(odds / (odds + max(1 - mass, 1e-9) ** self.slope))


class RateModel(BaseModel):
    search: Regression
    range_test: Regression
    valley: ValleyShape
    calibration: Calibration
    decay: Decay
    overfitting: Overfitting


@cache
def shipped_model() -> RateModel:
    return RateModel.model_validate_json(MODEL_FILE.read_text())


def weighted_sum(weights: Weights, features: dict[str, float]) -> float:
    return math.fsum(weight * features[name] for name, weight in weights.items())
