"""Putting a finished report on the server, as the events that would have made it."""

import uuid
from collections import deque
from collections.abc import Iterator
from typing import Any

from trainprobe import Report
from trainprobe.reporting import events
from trainprobe_client.batching import take_batch
from trainprobe_client.provenance import provenance
from trainprobe_client.transport import Transport
from trainprobe_common.protocol import EventBatch, Outcome, Segment, SegmentStart
from trainprobe_common.schemas import JobEvent, checked, new_run_id

_CELLS_PER_EVENT = 20_000


def publish(transport: Transport, report: Report, labels: dict[str, Any]) -> str:
    """Gives the new run's id."""
    fields = {
        "name": report.workload.get("model"),
        "probe": report.options,
        "params": report.params,
    }
    identity = {"run_id": new_run_id(), "id": uuid.uuid4().hex, "environment": provenance()}
    start = checked(SegmentStart, fields | identity | labels)
    segment = Segment.model_validate_json(transport.request("POST", "/segments", start).content)
    path = f"/runs/{start.run_id}/attempts/{segment.attempt}/events"
    pending = deque(_events_of(report))
    while pending:
        segment.sequence += 1
        batch = EventBatch(sequence=segment.sequence, events=take_batch(pending))
        if not pending:
            batch.end = Outcome(state="succeeded" if report.cost else "cancelled")
        transport.request("POST", path, batch, token=segment.token)
    return start.run_id


def _events_of(report: Report) -> Iterator[JobEvent]:
    yield events.Started(**{name: getattr(report, name) for name in events.Setup.model_fields})
    for name, table in report.series.items():
        text, step = report.text_columns.get(name, []), max(1, _CELLS_PER_EVENT // len(table))
        for start in range(0, len(next(iter(table.values()))), step):
            part = {column: cells[start : start + step] for column, cells in table.items()}
            numbers = {column: cells for column, cells in part.items() if column not in text}
            yield events.Rows(series=name, numbers=numbers, text={c: part[c] for c in text})
    yield from (events.Drawing(name=name, chart=chart) for name, chart in report.charts.items())
    for key, value in report.values.items():
        stage, _, name = key.rpartition("/")
        yield events.Value(stage=stage, name=name, value=value, unit=report.units.get(key, ""))
    yield from report.findings
    yield from (events.Reused(what=what) for what in report.reused)
    for stage, summary in (report.stages | {"": report.summary}).items():
        yield events.Summary(stage=stage, text=summary)
    if report.recipe:
        yield report.recipe
    if report.cost:
        yield events.Finished(cost=report.cost)
