"""A run's report and console output, from its latest attempt."""

import json

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe.events import Event
from trainprobe_server.store import journal, series
from trainprobe_server.store.models import Run

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
# Few of these come in any run. Rows come from the chunks, and progress is no part of a report.
_FOLDED = ("started", "chart", "value", "finding", "summary", "reused", "finished")


def report_of(session: Session, run: Run, buckets: int | None = None) -> Report:
    """With `buckets`, long series are thinned for drawing."""
    report = Report(options=run.probe, params=run.params, seed=run.seed)
    for attempt, payload in journal.payloads(session, run, _FOLDED):
        if attempt == run.attempt:
            report.add(_EVENT.validate_json(payload))
    for stored in series.of_attempt(session, run.id, run.attempt):
        block = (
            series.overview(session, stored, buckets) if buckets else series.read(session, stored)
        )
        report.series[stored.name] = {name: column.tolist() for name, column in block.items()}
        if text := [name for name, kind in stored.columns.items() if kind == "text"]:
            report.text_columns[stored.name] = text
    return report


def console_of(session: Session, run: Run, last: int | None = None) -> str:
    """All attempts' output, or its `last` characters."""
    pieces, total = [], 0
    for _, payload in journal.payloads(session, run, ["console"], newest_first=True):
        pieces.append(json.loads(payload)["text"])
        total += len(pieces[-1])
        if last and total >= last:
            break
    return "".join(reversed(pieces))[-(last or 0) :]
