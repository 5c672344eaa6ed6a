"""The training step at which a file was written."""

import bisect
import math
from collections import deque

from trainprobe_common.protocol import BatchEvent
from trainprobe_common.schemas import Metrics

_MOST_REMEMBERED = 200_000
# A file's time comes from a coarser clock than a point's, and may lag it by this much.
_CLOCK_LAG_SECONDS = 0.005


class StepHistory:
    def __init__(self) -> None:
        self._logged: deque[tuple[float, float, bool]] = deque(maxlen=_MOST_REMEMBERED)

    def note(self, event: BatchEvent) -> None:
        if isinstance(event, Metrics) and not event.stage:
            points = sorted(dict(zip(event.times, event.steps, strict=True)).items())
            self._logged += [
                (*point, event.relative) for point in points if math.isfinite(point[1])
            ]

    def step_at(self, at: float) -> tuple[float | None, bool]:
        """The last that was logged by then, and whether it is relative."""
        place = bisect.bisect(self._logged, (at + _CLOCK_LAG_SECONDS,))
        return self._logged[place - 1][1:] if place else (None, False)
