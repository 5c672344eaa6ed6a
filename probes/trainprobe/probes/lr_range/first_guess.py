"""From a range test's valley to a rate for the real run."""

import bisect
import math
from collections.abc import Sequence

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_range.rules import Valley


def reading_of(valley: Valley, rates: Sequence[float]) -> Reading:
    """The test counts as a trial of the steps that it took to reach the bottom."""
    return Reading(
        steps=1 + bisect.bisect_left(rates, valley.bottom),
        centre=math.log2(valley.suggestion),
        progress=0.0,
        ruinous=math.log2(valley.edge or valley.last),
    )


def first_guess(facts: RunFacts, valley: Valley, rates: Sequence[float]) -> float:
    """The workload's own rate is no evidence here: for a range test, it is often a placeholder."""
    model = shipped_model()
    return float(2 ** Forecast.of(model, model.range_test, facts, reading_of(valley, rates)).answer)
