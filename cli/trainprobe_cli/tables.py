"""Lists as tables."""

from collections.abc import Iterable, Sequence

from rich.table import Table

from trainprobe.reporting.terminal import plain
from trainprobe_cli import output
from trainprobe_common.schemas import Run, RunPage


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is what the next command needs, so it is never cut."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(headers[0], min_width=max((len(row[0]) for row in cells), default=0))
    for header in headers[1:]:
        table.add_column(header, overflow="fold")
    for row in cells:
        table.add_row(*row)
    output.out.print(table, width=None if output.out.is_terminal else 10_000, crop=False)


def print_runs(page: RunPage) -> None:
    if not page.runs:
        return output.say("No runs. Try: trainprobe submit lr-range fashion")
    print_table(["id", "state", "probe", "name", "result"], map(_row, page.runs))
    if page.total > len(page.runs):
        output.say(f"{len(page.runs)} of {page.total:,} runs. --limit shows more.", "dim")
    return None


def _row(run: Run) -> list[str]:
    state = f"running {run.progress:.0%}" if run.state == "running" and run.progress else run.state
    result = (
        run.failure.cause
        if run.failure
        else run.waiting.reason
        if run.waiting
        else run.summary or run.activity
    )
    return [run.id, state, run.probe["kind"], run.name, result]
