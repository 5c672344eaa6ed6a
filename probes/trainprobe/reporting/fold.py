"""Folds a probe's events into a report. `static/fold.js` does the same in the browser."""

import math
from typing import Any

from pydantic import Field, field_serializer, field_validator, model_validator
from typing_extensions import Self

from trainprobe.reporting import events
from trainprobe.reporting.charts import Chart
from trainprobe.reporting.wire import FORMAT, Scalar, spell_non_finite

Table = dict[str, list[Any]]


class ReportData(events.ProbeSetup):
    """The fields of a `Report`, without the methods that show or save it."""

    format: int = FORMAT
    summary: str = ""
    values: dict[str, Scalar] = {}
    units: dict[str, str] = {}
    labels: dict[str, str] = {}
    help: dict[str, str] = {}
    findings: list[events.Finding] = []
    recipe: events.Recipe | None = None
    stages: dict[str, str] = Field({}, description="The summary of each nested stage.")
    charts: dict[str, Chart] = {}
    series: dict[str, Table] = {}
    text_columns: dict[str, list[str]] = {}
    reused: list[str] = []
    cost: events.Cost | None = None

    def add(self, event: events.AnyEvent) -> None:
        """Update the report with one event.

        Args:
            event: An event that `tp.run` passed to `on_event`.

        Example:
            Keep a partial report, in case the probe is interrupted:

                partial = tp.Report()
                tp.run("fashion", tp.LrRange(), on_event=partial.add)
        """
        match event:
            case events.Started():
                for name in events.ProbeSetup.model_fields:
                    setattr(self, name, getattr(event, name))
            case events.Rows():
                self._append(event)
            case events.Drawing():
                traces = [
                    t.model_copy(update={"series": event.qualify(t.series)})
                    for t in event.chart.traces
                ]
                self.charts[event.qualify(event.name)] = event.chart.model_copy(
                    update={"traces": traces}
                )
            case events.Value():
                self._set_value(event)
            case events.Finding():
                self.findings.append(event)
            case events.Summary() if event.stage:
                self.stages[event.stage] = event.text
            case events.Summary():
                self.summary = event.text
            case events.Recipe():
                self.recipe = event
            case events.Reused():
                self.reused.append(event.what)
            case events.Finished():
                self.cost = event.cost

    def _set_value(self, event: events.Value) -> None:
        name = event.qualify(event.name)
        self.values[name] = event.value
        about = (self.units, event.unit), (self.labels, event.label), (self.help, event.help)
        for table, text in about:
            if text:
                table[name] = text

    def _append(self, rows: events.Rows) -> None:
        """Append rows to a series, padding missing cells with NaN or empty text."""
        name = rows.qualify(rows.series)
        table = self.series.setdefault(name, {})
        length = len(next(iter(table.values()), []))
        if new_text := [column for column in rows.text if column not in table]:
            self.text_columns.setdefault(name, []).extend(new_text)
        given: Table = {**rows.numbers, **rows.text}
        for column in {**table, **given}:
            blank = "" if column in self.text_columns.get(name, ()) else math.nan
            if column not in table:
                table[column] = [blank] * length
            table[column] += given.get(column) or [blank] * rows.count

    def _is_text(self, series: str, column: str) -> bool:
        return column in self.text_columns.get(series, ())

    @field_validator("format")
    @classmethod
    def _check_format(cls, format: int) -> int:
        if format > FORMAT:
            raise ValueError(f"this report has format {format}: upgrade trainprobe to read it")
        return format

    @model_validator(mode="after")
    def _parse_numbers(self) -> Self:
        for name, table in self.series.items():
            for column, cells in table.items():
                if not self._is_text(name, column):
                    table[column] = list(map(float, cells))
        return self

    @field_serializer("series", when_used="json")
    def _serialize_numbers(self, series: dict[str, Table]) -> dict[str, Table]:
        return {
            name: {
                column: cells if self._is_text(name, column) else spell_non_finite(cells)
                for column, cells in table.items()
            }
            for name, table in series.items()
        }
