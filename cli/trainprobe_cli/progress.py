"""Shows progress on standard error: a bar in a terminal, and plain lines in a pipe or a file."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich import progress

from trainprobe.reporting import events
from trainprobe.reporting.terminal import plain
from trainprobe_cli import output

OnEvent = Callable[[events.BaseEvent], None]
_SECONDS_BETWEEN_LINES = 30
# A summary that is replaced sooner than this is not worth printing.
_MIN_SUMMARY_SECONDS = 2


@contextmanager
def show_progress(label: str, *, log_start: bool = True) -> Iterator[OnEvent]:
    """Yield a function that takes each event. `label` is shown until the first `Progress`.

    Turn `log_start` off for work that usually ends at once, so that it adds no lines to a log.
    """
    with _bar(label) if output.err.is_interactive else _lines(label, log_start) as display:
        summary, summary_at = "", 0.0

        def on_event(event: events.BaseEvent) -> None:
            # A summary that more work follows is a plan or an interim answer. The report will not
            # have it, so it is printed now.
            nonlocal summary, summary_at
            if isinstance(event, events.Summary) and not event.stage:
                summary, summary_at = event.text, monotonic()
            is_lasting = summary and monotonic() > summary_at + _MIN_SUMMARY_SECONDS
            if is_lasting and isinstance(event, events.Progress):
                output.log(summary, "dim")
                summary = ""
            display(event)

        yield on_event


@contextmanager
def _bar(label: str) -> Iterator[OnEvent]:
    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=output.err,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(label, total=None)

    def display(event: events.BaseEvent) -> None:
        if isinstance(event, events.Progress):
            description = plain(event.label).plain
            bar.update(task, completed=event.done, total=event.total, description=description)

    with bar:
        yield display


@contextmanager
def _lines(label: str, log_start: bool) -> Iterator[OnEvent]:
    """Print a line for each finished stage or trial, and the percentage at intervals between."""
    if log_start:
        output.log(f"{label}...")
    printed_at = -math.inf if log_start else monotonic()

    def display(event: events.BaseEvent) -> None:
        nonlocal printed_at
        lines = []
        match event:
            case events.Progress() if monotonic() >= printed_at + _SECONDS_BETWEEN_LINES:
                lines = [f"[{event.done / event.total:4.0%}] {event.label}"]
            case events.Summary() if event.stage and event.text:
                lines = [f"Stage {event.stage}: {event.text}"]
            case events.Rows(series="trials") if "settings" in event.text:  # a study's trials
                lines = [_describe_trial(event, row) for row in range(event.count)]
        for line in lines:
            output.log(line)
            printed_at = monotonic()

    yield display


def _describe_trial(trials: events.Rows, row: int) -> str:
    kind, state, settings = (trials.text[name][row] for name in ("kind", "state", "settings"))
    number, score = (trials.numbers[name][row] for name in ("number", "score"))
    result = f"scored {score:.4g}" if math.isfinite(score) else state
    return f"Trial {number:.0f} ({kind}) {result}" + (f" with {settings}" if settings else "")
