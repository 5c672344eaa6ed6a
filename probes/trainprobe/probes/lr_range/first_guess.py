"""Extrapolate a range test's valley to a learning rate for the real run."""

import bisect
import math
from collections.abc import Sequence

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_range.rules import Valley


def reading_of(valley: Valley, lrs: Sequence[float]) -> Reading:
    """Treat the range test as one trial, as long as it took to reach the valley's bottom."""
    return Reading(
        steps=1 + bisect.bisect_left(lrs, valley.bottom),
        centre=math.log2(valley.suggestion),
        progress=0.0,
        diverged_power=math.log2(valley.edge or valley.last),
    )


def first_guess(facts: RunFacts, valley: Valley, lrs: Sequence[float]) -> float:
    """Return the suggestion. It ignores the baseline, which in a range test is often arbitrary."""
    model = shipped_model()
    return float(2 ** Forecast.of(model, model.range_test, facts, reading_of(valley, lrs)).answer)
