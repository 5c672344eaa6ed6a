"""Reports and live progress in a terminal. Users' text is never read as markup."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainprobe import events
from trainprobe.report import Report
from trainprobe.words import number

_SEVERITY_STYLES = {"note": "cyan", "warning": "yellow", "error": "bold red"}
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str, style: str = "") -> Text:
    """Text that can neither style nor steer the terminal."""
    return Text(_ESCAPES.sub("", text), style)


def print_report(report: Report, console: Console | None = None) -> None:
    """The answer comes last, where the eye lands."""
    console = console or Console()
    values = Table.grid(padding=(0, 2))
    for name, value in report.values.items():
        shown = number(value) if isinstance(value, int | float) else value or "cannot tell"
        values.add_row(plain(name, "dim"), plain(shown), plain(report.units.get(name, "")))
    findings = Table.grid(padding=(0, 2))
    for finding in report.findings:
        label = Text(finding.severity, _SEVERITY_STYLES[finding.severity])
        findings.add_row(label, plain(f"{finding.message} ({finding.code})"))
    if report.reused:
        parts = [what + f" ({n} times)" * (n > 1) for what, n in Counter(report.reused).items()]
        findings.add_row(Text("cache", "green"), plain(f"Reused {', '.join(parts)}."))
    for table in (values, findings):
        if table.row_count:
            console.print(table, "")
    if report.summary:
        console.print(plain(report.summary, "bold"), soft_wrap=True)


@contextmanager
def progress_bar(console: Console, label: str) -> Iterator[Callable[[events.BaseEvent], None]]:
    """A bar that follows the events that it is given, and is gone afterwards."""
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

    def follow(event: events.BaseEvent) -> None:
        if isinstance(event, events.Progress):
            description = plain(event.label).plain
            bar.update(task, completed=event.done, total=event.total, description=description)

    with bar:
        yield follow
