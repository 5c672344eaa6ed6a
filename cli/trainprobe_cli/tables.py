"""Prints runs, groups of runs and other lists as tables."""

import time
from collections.abc import Iterable, Sequence

from rich.table import Table

from trainprobe.reporting.terminal import plain
from trainprobe.words import duration
from trainprobe_cli import output
from trainprobe_common.schemas import ENDED, GroupPage, Run, RunPage, Spread

_NOTABLE_SILENCE_SECONDS = 30


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. The first column is never cut, since users copy ids from it."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(plain(headers[0]), min_width=max((len(row[0]) for row in cells), default=0))
    for header in headers[1:]:
        table.add_column(plain(header), overflow="fold")
    for row in cells:
        table.add_row(*row)
    output.out.print(table, width=None if output.out.is_terminal else 10_000, crop=False)


def print_runs(page: RunPage, *, is_filtered: bool = False) -> None:
    if not page.runs and is_filtered:
        return output.log("No runs match.")
    if not page.runs:
        return output.log("No runs. Try: trainprobe submit fashion")
    columns = list(dict.fromkeys(column for run in page.runs for column in run.cells))
    rows = (_row(run, columns) for run in page.runs)
    print_table(["id", "state", "kind", "name", *columns, "result"], rows)
    if page.total > len(page.runs):
        output.log(f"{len(page.runs)} of {page.total:,} runs. --limit shows more.", "dim")
    return None


def print_groups(page: GroupPage) -> None:
    if not page.groups:
        return output.log("No runs match.")
    rows = (
        [
            *(_format_cell(column, cell) for column, cell in group.key.items()),
            group.runs,
            *(_format_spread(spread, group.runs) for spread in group.cells.values()),
        ]
        for group in page.groups
    )
    print_table([*page.groups[0].key, "runs", *page.groups[0].cells], rows)
    if page.total > len(page.groups):
        output.log(f"{len(page.groups)} of {page.total:,} groups. --limit shows more.", "dim")
    return None


def _format_spread(spread: Spread, runs: int) -> str:
    text = ("NaN" if spread.diverged else "-") if spread.mean is None else f"{spread.mean:.4g}"
    text += "" if spread.deviation is None else f" ± {spread.deviation:.2g}"
    if spread.diverged:
        return f"{text} ({spread.diverged} of {runs} diverged)"
    return text + f" ({spread.count} of {runs})" * (0 < spread.count < runs)


def _format_cell(column: str, cell: object) -> str:
    """Format a param with all its digits, and a metric with four."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0") if column.startswith("params.") else f"{cell:.4g}"
    return "-" if cell is None else str(cell)


def _activity(run: Run) -> str:
    """Describe what the run is doing, and how long it has been silent, since it may have died."""
    seconds = time.time() - run.heard_at.timestamp() if run.heard_at else 0
    is_silent = seconds > _NOTABLE_SILENCE_SECONDS and run.state not in ENDED
    return ", ".join(filter(None, [run.activity, f"silent for {duration(seconds)}" * is_silent]))


def _row(run: Run, columns: list[str]) -> list[str]:
    state = f"running {run.progress:.0%}" if run.state == "running" and run.progress else run.state
    if run.failure:
        result = run.failure.cause
    elif run.waiting:
        result = run.waiting.reason
    else:
        result = run.summary or _activity(run)
    cells = (_format_cell(column, run.cells.get(column)) for column in columns)
    return [run.id, state, run.probe["kind"], run.name, *cells, result]
