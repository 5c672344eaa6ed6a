"""Merge many small events into a few large ones before they are sent."""

from collections import deque
from collections.abc import Iterable

from trainprobe.reporting.events import Progress, Rows
from trainprobe_common import limits
from trainprobe_common.protocol import BatchEvent, Restart
from trainprobe_common.schemas import Console

_MAX_CONSOLE_CHARACTERS = 20_000


def take_batch(events: deque[BatchEvent]) -> list[BatchEvent]:
    """Remove as many events from the front as fit into one request with room to spare."""
    batch: list[BatchEvent] = []
    size = 0
    while events and len(batch) < limits.EVENTS_PER_BATCH and size < limits.BODY_BYTES / 4:
        batch.append(events.popleft())
        size += len(batch[-1].model_dump_json())
    return batch


def coalesce(events: Iterable[BatchEvent]) -> list[BatchEvent]:
    """Merge rows of the same series, merge console text, and keep only the last progress event.

    The result produces the same report as the original events.
    """
    joined: list[BatchEvent] = []
    open_rows: dict[str, Rows] = {}
    console: Console | None = None
    progress: Progress | None = None
    for event in events:
        if isinstance(event, Progress):
            progress = event
        elif isinstance(event, Rows):
            name = event.qualify(event.series)
            rows = open_rows.get(name)
            if rows and _columns(rows) == _columns(event):
                for column, numbers in event.numbers.items():
                    rows.numbers[column] += numbers
                for column, text in event.text.items():
                    rows.text[column] += text
            else:
                open_rows[name] = event.model_copy(deep=True)
                joined.append(open_rows[name])
        elif isinstance(event, Console):
            if console and len(console.text) < _MAX_CONSOLE_CHARACTERS:
                console.text += event.text
            else:
                joined.append(console := event.model_copy())
        else:
            joined.append(event)
            if isinstance(event, Restart):  # later rows must not join those before it
                open_rows.clear()
    return [progress, *joined] if progress else joined


def _columns(rows: Rows) -> tuple[object, object]:
    return rows.numbers.keys(), rows.text.keys()
