"""Store a finished report on the server, by sending the events that would have produced it."""

import uuid
from collections import deque
from collections.abc import Iterator
from typing import Any

from trainprobe import Report
from trainprobe.reporting import events
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.provenance import provenance
from trainprobe_client.sending.batching import take_batch
from trainprobe_client.sending.delivery import Delivery
from trainprobe_client.sending.spool import Header, Spool
from trainprobe_client.transport import Transport
from trainprobe_common.errors import Refused
from trainprobe_common.protocol import AttemptOutcome, BatchEvent, EventBatch, SegmentStart
from trainprobe_common.schemas import checked, new_run_id

_CELLS_PER_EVENT = 20_000


def publish(transport: Transport, report: Report, labels: dict[str, Any]) -> str:
    """Send the report as a new run, and return the run's id."""
    report = report.masked()
    fields = {
        "name": report.workload.get("model"),
        "probe": report.options,
        "params": as_settings(report.params),
    }
    identity = {"run_id": new_run_id(), "id": uuid.uuid4().hex, "environment": provenance()}
    start = checked(SegmentStart, fields | identity | labels)
    spool = Spool(Header(url=transport.url, start=start))  # no file: the caller has the report
    pending, sequence = deque(_report_events(report)), 0
    while pending:
        sequence += 1
        batch = EventBatch(sequence=sequence, events=take_batch(pending))
        if not pending:
            batch.end = AttemptOutcome(state="succeeded" if report.cost else "cancelled")
        spool.append(batch)
    delivery = Delivery(transport, spool)
    delivery.deliver()
    if delivery.refusal:
        raise Refused(422, f"Run {start.run_id} is incomplete. {delivery.refusal}")
    return start.run_id


def _report_events(report: Report) -> Iterator[BatchEvent]:
    setup = {name: getattr(report, name) for name in events.ProbeSetup.model_fields}
    setup |= {"params": as_settings(report.params)}
    yield events.Started(**setup)
    for name, table in report.series.items():
        text, step = report.text_columns.get(name, []), max(1, _CELLS_PER_EVENT // len(table))
        for start in range(0, len(next(iter(table.values()))), step):
            part = {column: cells[start : start + step] for column, cells in table.items()}
            numbers = {column: cells for column, cells in part.items() if column not in text}
            yield events.Rows(series=name, numbers=numbers, text={c: part[c] for c in text})
    yield from (events.Drawing(name=name, chart=chart) for name, chart in report.charts.items())
    for key, value in report.values.items():
        stage, _, name = key.rpartition("/")
        unit, label, help = (t.get(key, "") for t in (report.units, report.labels, report.help))
        yield events.Value(stage=stage, name=name, value=value, unit=unit, label=label, help=help)
    yield from report.findings
    yield from (events.Reused(what=what) for what in report.reused)
    for stage, summary in (report.stages | {"": report.summary}).items():
        yield events.Summary(stage=stage, text=summary)
    if report.recipe:
        yield report.recipe
    if report.cost:
        yield events.Finished(cost=report.cost)
