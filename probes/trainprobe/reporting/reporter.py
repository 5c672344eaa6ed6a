"""`Reporter`, through which a probe emits its events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainprobe.reporting import events
from trainprobe.reporting.charts import Chart


@dataclass(frozen=True)
class Reporter:
    """Builds and emits events, each marked with this reporter's stage."""

    emit: Callable[[events.AnyEvent], None]
    stage: str = ""

    def within(self, stage: str) -> "Reporter":
        """Return the reporter for a nested stage."""
        return Reporter(self.emit, f"{self.stage}/{stage}" if self.stage else stage)

    def progress(self, done: int, total: int, label: str) -> None:
        self.emit(events.Progress(stage=self.stage, done=done, total=total, label=label))

    def row(self, series: str, /, **cells: float | str) -> None:
        self.rows(series, **{name: [cell] for name, cell in cells.items()})

    def rows(self, series: str, /, **columns: list[Any]) -> None:
        text = {name: cells for name, cells in columns.items() if isinstance(cells[0], str)}
        numbers = {name: cells for name, cells in columns.items() if name not in text}
        self.emit(events.Rows(stage=self.stage, series=series, numbers=numbers, text=text))

    def chart(self, name: str, chart: Chart) -> None:
        self.emit(events.Drawing(stage=self.stage, name=name, chart=chart))

    def value(self, name: str, value: float | str | None, unit: str = "") -> None:
        is_finite = not isinstance(value, float) or math.isfinite(value)
        self.emit(
            events.Value(stage=self.stage, name=name, value=value if is_finite else None, unit=unit)
        )

    def finding(self, severity: events.Severity, code: str, message: str) -> None:
        self.emit(events.Finding(stage=self.stage, severity=severity, code=code, message=message))

    def summary(self, text: str) -> None:
        self.emit(events.Summary(stage=self.stage, text=text))

    def reused(self, what: str) -> None:
        self.emit(events.Reused(stage=self.stage, what=what))
