"""Prints a report in a terminal. User text is never interpreted as markup."""

import re
from collections import Counter
from collections.abc import Callable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainprobe.reporting import events
from trainprobe.reporting.fold import ReportData
from trainprobe.reporting.wire import Scalar
from trainprobe.words import chance, duration, number, size

_UNIT_FORMATS: dict[str, Callable[[float], str]] = {
    "bytes": size,
    "seconds": duration,
    "chance": chance,
    "share": "{:.0%}".format,
    "x": lambda times: f"{number(times)}x",
}
_SEVERITY_STYLES = {"note": "cyan", "warning": "yellow", "error": "bold red"}
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """Return the text without escape sequences or control characters."""
    return Text(_ESCAPES.sub("", text), style)


def print_report(report: ReportData, console: Console | None = None) -> None:
    """Print a recipe before its evidence. Print any other answer last, where it is seen first."""
    console = console or Console()
    values, findings, stages = _values_table(report), _findings_table(report), _stages_table(report)
    if report.recipe:
        console.print(plain(report.summary, "bold"), "", sep="\n", soft_wrap=True)
        _print_recipe(report.recipe, console)
    for table in (findings, stages) if report.recipe else (stages, values, findings):
        if table.row_count:
            console.print(table, "")
    if report.summary and not report.recipe:
        console.print(plain(report.summary, "bold"), soft_wrap=True)


def _values_table(report: ReportData) -> Table:
    table = Table.grid(padding=(0, 2))
    # In a partial report, the stages' values would bury the answer so far.
    hidden = report.stages if report.cost is None and report.summary else ()
    for name, value in report.values.items():
        if name.partition("/")[0] in hidden:
            continue
        shown = _with_unit(value, report.units.get(name, ""))
        label = report.labels.get(name)
        table.add_row(plain(label or name), shown, plain(name if label else "", "dim"))
    return table


def _findings_table(report: ReportData) -> Table:
    table = Table.grid(padding=(0, 2))
    for finding in report.findings:
        severity = Text(finding.severity, _SEVERITY_STYLES[finding.severity])
        table.add_row(severity, plain(f"{finding.message} ({finding.code})"))
    if report.reused:
        counts = Counter(report.reused).items()
        parts = [
            f"{n} cached trials" if what == "a trial" and n > 1 else what for what, n in counts
        ]
        table.add_row(Text("cache", "green"), plain(f"Reused {', '.join(parts)}."))
    return table


def _stages_table(report: ReportData) -> Table:
    table = Table.grid(padding=(0, 2))
    reported = [*report.charts, *report.values, *(finding.stage for finding in report.findings)]
    for stage, summary in report.stages.items():
        has_started = any(f"{name}/".startswith(f"{stage}/") for name in reported)
        fallback = "Not finished." if has_started else "Not run."
        table.add_row(plain(stage, "dim"), plain(summary or fallback))
    return table


def _format_value(value: Scalar, style: str = "") -> Text:
    return plain(number(value) if isinstance(value, int | float) else value or "-", style)


def _with_unit(value: Scalar, unit: str) -> Text:
    if not isinstance(value, int | float):
        return _format_value(value)
    formatter = _UNIT_FORMATS.get(unit)
    return plain(formatter(value) if formatter else f"{number(value)} {unit}".strip())


def _print_recipe(recipe: events.Recipe, console: Console) -> None:
    if recipe.command:
        console.print(plain(recipe.command, "cyan"), "", sep="\n", soft_wrap=True)
    table = Table("change", "to", "confidence", "why", box=None, pad_edge=False, header_style="dim")
    unchanged = []
    for setting in recipe.settings:
        name, value = plain(setting.name), _format_value(setting.value, "bold")
        if setting.confidence:
            table.add_row(name, value, setting.confidence, plain(setting.reason))
        elif setting.value is not None:
            unchanged.append(f"{name} {value}")
    if table.row_count:
        console.print(table)
    if unchanged:
        console.print(plain(f"Unchanged: {', '.join(unchanged)}.", "dim"))
    needs = [
        recipe.seconds and duration(recipe.seconds),
        recipe.memory_bytes and f"{size(recipe.memory_bytes)} of memory",
    ]
    if known := [need for need in needs if need]:
        console.print(f"The real run should take about {' and '.join(known)}.", highlight=False)
    if recipe.edits:
        lines = recipe.edits if recipe.command else ["These need an edit:", *recipe.edits]
        console.print(plain("\n".join(lines)), soft_wrap=True)
    elif table.row_count and not recipe.command:
        console.print("", plain(recipe.code, "cyan"), sep="\n", soft_wrap=True)
    console.print()
