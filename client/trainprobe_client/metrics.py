"""From logged numbers to events: a series and a chart for each metric."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.events import Drawing, Rows
from trainprobe_common import limits

log = logging.getLogger(__name__)
#: The step, the time, and the values by name.
Point = tuple[int, float, dict[Any, Any]]
# The rest are for the monitor.
_MOST_METRICS = limits.SERIES_PER_RUN - 100
_ROWS_PER_EVENT = 10_000


class Metrics:
    """A value that cannot be used draws one warning. It never stops a training run."""

    def __init__(self, stage: str = "") -> None:
        self._stage = stage
        self._known: set[str] = set()
        self._complaints: set[str] = set()

    def events(self, points: Iterable[Point]) -> Iterator[Rows | Drawing]:
        tables: dict[Any, list[tuple[float, float, float]]] = {}
        for step, at, values in points:
            for key, value in values.items():
                try:
                    tables.setdefault(key, []).append((float(step), at, float(value)))
                except (TypeError, ValueError, RuntimeError, OverflowError):
                    self._complain(
                        f"`{key}` is left out: a {type(value).__name__} is not one number"
                    )
        for key, rows in tables.items():
            name = _series_name(key)
            if rows and name not in self._known:
                if len(self._known) >= _MOST_METRICS:
                    self._complain(
                        f"a run may have {_MOST_METRICS:,} metrics, so new ones are left out"
                    )
                    continue
                self._known.add(name)
                yield Drawing(stage=self._stage, name=name, chart=_chart(name))
            for start in range(0, len(rows), _ROWS_PER_EVENT):
                columns = map(list, zip(*rows[start : start + _ROWS_PER_EVENT], strict=True))
                numbers = dict(zip(("step", "time", "value"), columns, strict=True))
                yield Rows(stage=self._stage, series=name, numbers=numbers)

    def _complain(self, complaint: str) -> None:
        if complaint not in self._complaints:
            log.warning("trainprobe: %s.", complaint)
        self._complaints.add(complaint)


def _series_name(key: object) -> str:
    name = str(key).encode(errors="backslashreplace").decode()
    if len(name) <= limits.NAME_CHARACTERS:
        return name
    return f"{name[: limits.NAME_CHARACTERS - 9]}…{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _chart(name: str) -> Chart:
    trace = Trace(series=name, x="step", y="value")
    return Chart(title=name, x=Axis(title="step"), y=Axis(title=""), traces=[trace])
