"""Finds the training step at which a file was written."""

import bisect
import math
from collections import deque

from trainprobe_common.protocol import BatchEvent
from trainprobe_common.schemas import Metrics

_MAX_POINTS = 200_000
# A file's time comes from a coarser clock than a point's, and may lag it by this much.
_CLOCK_LAG_SECONDS = 0.005


class StepHistory:
    def __init__(self) -> None:
        self._logged: deque[tuple[float, float, bool]] = deque(maxlen=_MAX_POINTS)

    def record(self, event: BatchEvent) -> None:
        if isinstance(event, Metrics) and not event.stage:
            points = sorted(dict(zip(event.times, event.steps, strict=True)).items())
            self._logged += [
                (*point, event.relative) for point in points if math.isfinite(point[1])
            ]

    def step_at(self, at: float) -> tuple[float | None, bool]:
        """Return the last step that was logged by the time `at`, and whether it is relative."""
        index = bisect.bisect(self._logged, (at + _CLOCK_LAG_SECONDS,))
        return self._logged[index - 1][1:] if index else (None, False)
