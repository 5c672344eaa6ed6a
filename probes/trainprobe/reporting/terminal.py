"""Reports and live progress in a terminal. Users' text is never read as markup."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainprobe.reporting import events
from trainprobe.reporting.fold import ReportData
from trainprobe.reporting.wire import Scalar
from trainprobe.words import chance, duration, number, size

_IN_UNITS: dict[str, Callable[[float], str]] = {
    "bytes": size,
    "seconds": duration,
    "chance": chance,
    "share": "{:.0%}".format,
    "x": lambda times: f"{number(times)}x",
}
_STANDING_SECONDS = 2
_SEVERITY_STYLES = {"note": "cyan", "warning": "yellow", "error": "bold red"}
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """Text that can neither style nor steer the terminal."""
    return Text(_ESCAPES.sub("", text), style)


def print_report(report: ReportData, console: Console | None = None) -> None:
    """A recipe comes before its evidence. Any other answer comes last, where the eye lands."""
    console = console or Console()
    values = Table.grid(padding=(0, 2))
    # A report that was stopped should end on its answer so far, and not bury it.
    hidden = report.stages if report.cost is None and report.summary else ()
    for name, value in report.values.items():
        if name.partition("/")[0] in hidden:
            continue
        shown = _with_unit(value, report.units.get(name, ""))
        label = report.labels.get(name)
        values.add_row(plain(label or name), shown, plain(name if label else "", "dim"))
    findings = Table.grid(padding=(0, 2))
    for finding in report.findings:
        severity = Text(finding.severity, _SEVERITY_STYLES[finding.severity])
        findings.add_row(severity, plain(f"{finding.message} ({finding.code})"))
    if report.reused:
        counts = Counter(report.reused).items()
        parts = [
            f"{n} cached trials" if what == "a trial" and n > 1 else what for what, n in counts
        ]
        findings.add_row(Text("cache", "green"), plain(f"Reused {', '.join(parts)}."))
    stages = Table.grid(padding=(0, 2))
    spoken = [*report.charts, *report.values, *(finding.stage for finding in report.findings)]
    for stage, summary in report.stages.items():
        has_begun = any(f"{name}/".startswith(f"{stage}/") for name in spoken)
        unanswered = "Not finished." if has_begun else "Not run."
        stages.add_row(plain(stage, "dim"), plain(summary or unanswered))
    if report.recipe:
        console.print(plain(report.summary, "bold"), "", sep="\n", soft_wrap=True)
        _print_recipe(report.recipe, console)
    for table in (findings, stages) if report.recipe else (stages, values, findings):
        if table.row_count:
            console.print(table, "")
    if report.summary and not report.recipe:
        console.print(plain(report.summary, "bold"), soft_wrap=True)


def _shown(value: Scalar, style: str = "") -> Text:
    return plain(number(value) if isinstance(value, int | float) else value or "-", style)


def _with_unit(value: Scalar, unit: str) -> Text:
    if not isinstance(value, int | float):
        return _shown(value)
    words = _IN_UNITS.get(unit)
    return plain(words(value) if words else f"{number(value)} {unit}".strip())


def _print_recipe(recipe: events.Recipe, console: Console) -> None:
    if recipe.command:
        console.print(plain(recipe.command, "cyan"), "", sep="\n", soft_wrap=True)
    table = Table("change", "to", "confidence", "why", box=None, pad_edge=False, header_style="dim")
    same = []
    for setting in recipe.settings:
        name, value = plain(setting.name), _shown(setting.value, "bold")
        if setting.confidence:
            table.add_row(name, value, setting.confidence, plain(setting.reason))
        elif setting.value is not None:
            same.append(f"{name} {value}")
    if table.row_count:
        console.print(table)
    if same:
        console.print(plain(f"Unchanged: {', '.join(same)}.", "dim"))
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


@contextmanager
def progress_bar(console: Console, label: str) -> Iterator[Callable[[events.BaseEvent], None]]:
    """A bar that follows the events that it is given, and is gone afterwards. A summary that stands
    while the work goes on, such as a plan or an answer so far, is printed above it."""
    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task(label, total=None)

    pending, since = "", 0.0

    def follow(event: events.BaseEvent) -> None:
        nonlocal pending, since
        if isinstance(event, events.Summary) and not event.stage:
            pending, since = event.text, monotonic()
        elif isinstance(event, events.Progress):
            if pending and monotonic() > since + _STANDING_SECONDS:
                console.print(plain(pending, "dim"), soft_wrap=True)
                pending = ""
            description = plain(event.label).plain
            bar.update(task, completed=event.done, total=event.total, description=description)

    with bar:
        yield follow
