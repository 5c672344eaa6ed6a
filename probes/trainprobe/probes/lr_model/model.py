"""The fitted weights, which ship as `model.json`. `python -m benchmarks.lr.fit` writes it."""

import math
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import about_the_run

MODEL_FILE = Path(__file__).with_name("model.json")
Weights = dict[str, float]


class Regression(BaseModel):
    """Predicts how many doublings the best learning rate lies above a reading's centre.

    That distance follows Student's t. Its location and the log of its scale are each a weighted sum
    of the features.
    """

    shift: Weights
    log_spread: Weights


class ValleyShape(BaseModel):
    """The shape of the real run's final loss against its learning rate. See `lost_share`."""

    log_width: Weights
    log_skew: Weights
    #: Converts a difference in `lost_share` to a relative difference in the final loss.
    gain_scale: float = 1


class Decay(BaseModel):
    """The effect of adding a cosine decay to recorded runs that had none."""

    #: How many doublings the best learning rate moved, beyond what the features explain.
    shift: float
    #: The standard deviation of that move, in doublings.
    spread: float = 1
    #: The quartiles of the fraction of the final loss that the decay removed.
    gains: tuple[float, float, float]


class Overfitting(BaseModel):
    """Predicts whether the validation loss starts to rise, at twice the best learning rate."""

    log_odds: Weights
    #: The median fraction of such a run at which the validation loss was lowest.
    turning_point: float

    def chance(self, facts: RunFacts) -> float:
        return 1 / (1 + math.exp(-weighted_sum(self.log_odds, about_the_run(facts))))


class Calibration(BaseModel):
    """Platt scaling from a forecast's mass near its answer to its held-out accuracy."""

    intercept: float = 0
    slope: float = 1

    def chance(self, mass: float) -> float:
        odds = math.exp(self.intercept) * mass**self.slope
        return float(odds / (odds + max(1 - mass, 1e-9) ** self.slope))


class LrModel(BaseModel):
    search: Regression
    range_test: Regression
    valley: ValleyShape
    calibration: Calibration
    decay: Decay
    overfitting: Overfitting


@cache
def shipped_model() -> LrModel:
    return LrModel.model_validate_json(MODEL_FILE.read_text())


def weighted_sum(weights: Weights, features: dict[str, float]) -> float:
    return math.fsum(weight * features[name] for name, weight in weights.items())
