"""A probe's result: its events, folded together."""

import json
import math
import os
import sys
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError, field_serializer, field_validator, model_validator

from trainprobe.errors import OptionError, ProbeError
from trainprobe.rates import Rates
from trainprobe.reporting import events, html
from trainprobe.reporting.charts import Chart
from trainprobe.reporting.wire import FORMAT, Scalar, spell_non_finite

Table = dict[str, list[Any]]


class Report(events.Setup):
    """What a probe found. A run that was cut short has a partial report, with `cost` unset.

    A nested stage's values, series and charts are filed under `stage/name`. In JSON, NaN and
    infinities are spelled as text, and `text_columns` says which columns really are text.
    """

    format: int = FORMAT
    summary: str = ""
    values: dict[str, Scalar] = {}
    units: dict[str, str] = {}
    labels: dict[str, str] = {}
    help: dict[str, str] = {}
    findings: list[events.Finding] = []
    recipe: events.Recipe | None = None
    stages: dict[str, str] = Field({}, description="Each nested stage's own summary.")
    charts: dict[str, Chart] = {}
    series: dict[str, Table] = {}
    text_columns: dict[str, list[str]] = {}
    reused: list[str] = []
    cost: events.Cost | None = None

    def add(self, event: events.AnyEvent) -> None:
        """Fold one more event in."""
        match event:
            case events.Started():
                for name in events.Setup.model_fields:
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

    def apply(self, optimizer: Any) -> bool:
        """Set the rate of an optimizer, or of a list of them, keeping the groups' ratios.

        Call it before making a scheduler. With no answer it changes nothing, and gives `False`.
        """
        rate = self.values.get("lr")
        if not isinstance(rate, int | float):
            return False
        rates = Rates(list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer])
        rates.set(rate)
        for group in rates.groups:
            group.pop("initial_lr", None)  # or the next scheduler would start from that
        return True

    def show(self) -> None:
        """Print the answer; in a notebook, draw the charts too."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if hasattr(shell, "kernel"):
            sys.modules["IPython.display"].display(self)
        else:
            from trainprobe.reporting.terminal import print_report

            print_report(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.html`, one file that needs no network, or `.json`, which `load` reads back."""
        file = Path(path)
        if file.suffix.lower() not in (".html", ".json"):
            raise OptionError(f"A report is saved as .html or .json, and {file.name} is neither.")
        as_html = file.suffix.lower() == ".html"
        text = self.model_dump_json()
        file.write_text(html.page(text, self._title) if as_html else text, encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the JSON from `save`, from `--json` or from the API."""
        content = Path(path).read_bytes()
        try:
            # json reads the encoding off the bytes: PowerShell's `>` writes UTF-16.
            report = cls.model_validate(json.loads(content))
            if "format" not in report.model_fields_set:
                raise ValueError("it has no `format`")
        except (ValueError, TypeError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise ProbeError(f"{path} cannot be read as a report: {reason}.") from None
        return report

    @property
    def _title(self) -> str:
        return f"{self.options.get('kind', 'report')} of {self.workload.get('model', 'a workload')}"

    def _repr_html_(self) -> str:
        return html.frame(self.model_dump_json(), self._title)

    def _set_value(self, event: events.Value) -> None:
        name = event.qualify(event.name)
        self.values[name] = event.value
        about = (self.units, event.unit), (self.labels, event.label), (self.help, event.help)
        for table, text in about:
            if text:
                table[name] = text

    def _append(self, rows: events.Rows) -> None:
        """Columns stay equally long: what a row leaves out is NaN, or empty text."""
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
    def _is_known(cls, format: int) -> int:
        if format > FORMAT:
            raise ValueError(f"this report has format {format}: upgrade trainprobe to read it")
        return format

    @model_validator(mode="after")
    def _read_numbers(self) -> Self:
        for name, table in self.series.items():
            for column, cells in table.items():
                if not self._is_text(name, column):
                    table[column] = list(map(float, cells))
        return self

    @field_serializer("series", when_used="json")
    def _spell_numbers(self, series: dict[str, Table]) -> dict[str, Table]:
        return {
            name: {
                column: cells if self._is_text(name, column) else spell_non_finite(cells)
                for column, cells in table.items()
            }
            for name, table in series.items()
        }

    def __repr__(self) -> str:
        return f"Report(summary={self.summary!r}, values={self.values!r})"

    __str__ = __repr__
