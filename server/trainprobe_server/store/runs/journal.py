"""Each run's numbered events. The caller has locked the run, so the numbers have no gaps."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pydantic_core import PydanticSerializationError
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from trainprobe.redaction import redact
from trainprobe.reporting import events
from trainprobe_common import limits
from trainprobe_common.schemas import (
    ALERT,
    Config,
    Histogram,
    JobEvent,
    Metrics,
    StateChanged,
    TrialEnded,
)
from trainprobe_server.errors import Invalid, TooLarge
from trainprobe_server.store.accounts import alerts
from trainprobe_server.store.models import Event, Run
from trainprobe_server.store.runs import params, trials
from trainprobe_server.store.series import histograms, pending, replay
from trainprobe_server.store.series.ingest import IncomingPoints, is_metric
from trainprobe_server.store.series.metric_names import is_main

_MAX_VALUES = 40
_ADD = insert(Event)


@dataclass
class Appended:
    """The events that one call added, which open streams can send without reading them back."""

    cursors: range = range(0)
    others: list[tuple[int, str, str]] = field(default_factory=list)
    points: IncomingPoints = field(default_factory=IncomingPoints)

    def messages(self) -> list[replay.Message]:
        rows = replay.from_pending(self.points.records, self.points.names, self.cursors)
        return sorted([*rows, *((cursor, payload) for cursor, _, payload in self.others)])


def append(
    session: Session, run: Run, attempt: int, batch: Iterable[JobEvent | StateChanged]
) -> Appended:
    """Store an attempt's events, and update the run's summary from them."""
    added, cursor = Appended(), run.cursor
    updates_summary = run.accumulates_attempts or attempt == run.attempt
    new_histograms, drawn = [], set()
    for event in batch:
        if isinstance(event, events.Rows | Metrics):
            cursor = added.points.add(event, cursor)
        elif isinstance(event, Histogram):
            new_histograms.append(event)
        elif isinstance(event, Config):
            run.params = run.params | redact(event.params)
            run.environment = run.environment | redact(event.environment)
            run.project = run.project or event.project
            params.index(session, run)
        elif isinstance(event, TrialEnded):
            trials.note_reported(session, run, event.outcome)
        else:
            cursor += 1
            added.others.append((cursor, event.type, _as_json(event)))
            if updates_summary:
                _summarise(run, event)
            if isinstance(event, events.Drawing):
                drawn.add(event.qualify(event.name))
            elif isinstance(event, events.Finding) and event.code == ALERT:
                alerts.announce(session, run, "custom", "says", event.message)
            elif isinstance(event, events.Finding) and event.code.startswith("guard_"):
                alerts.announce(session, run, "diverged", "needed its guard", event.message)
    added.points.store(session, run, attempt)
    histograms.add(session, run, attempt, new_histograms)
    for chart in added.points.charts:
        # A default chart must not replace one that the run sent.
        if chart.qualify(chart.name) not in drawn:
            cursor += 1
            added.others.append((cursor, chart.type, _as_json(chart)))
    if added.others:
        key = {"run_id": run.id, "attempt": attempt}
        records = [key | {"cursor": c, "type": t, "payload": p} for c, t, p in added.others]
        session.connection().execute(_ADD, records)
    if added.points.records and run.is_training:
        _update_latest_values(run, added.points)
    added.cursors, run.cursor = range(run.cursor + 1, cursor + 1), cursor
    return added


def payloads(
    session: Session, run: Run, types: Sequence[str], *, newest_first: bool = False
) -> Iterator[tuple[int, str]]:
    """Yield the run's events of these types, as (attempt, JSON)."""
    query = select(Event.attempt, Event.payload).where(
        Event.run_id == run.id, Event.type.in_(types)
    )
    order = Event.cursor.desc() if newest_first else Event.cursor.asc()
    with session.execute(query.order_by(order).execution_options(yield_per=200)) as found:
        yield from ((attempt, payload) for attempt, payload in found)


def _as_json(event: JobEvent | StateChanged) -> str:
    try:
        payload = event.model_dump_json()
    except PydanticSerializationError:
        raise Invalid(
            "events", f"A `{event.type}` event is nested too deep, or is not Unicode"
        ) from None
    if len(payload) > limits.EVENT_CHARACTERS:
        raise TooLarge(
            f"A `{event.type}` event may have {limits.EVENT_CHARACTERS:,} characters, "
            f"and this one has {len(payload):,}."
        )
    return payload


def _summarise(run: Run, event: JobEvent | StateChanged) -> None:
    match event:
        case events.Progress():
            run.progress = min(1, event.done / event.total)
            run.activity = event.label[: limits.NAME_CHARACTERS]
        case events.Summary(stage=""):
            run.summary = event.text[: limits.CAUSE_CHARACTERS]
        case events.Value(stage="") if len(run.values) < _MAX_VALUES:
            run.values = run.values | {event.name: event.value}


def _update_latest_values(run: Run, points: IncomingPoints) -> None:
    """Show each metric's latest value in the runs table. `metrics.refresh` corrects late points."""
    values = dict(run.values)
    for record in filter(is_metric, points.records):
        ids, logged = record[pending.SERIES].tolist(), record["value"].tolist()
        for series_id, value in dict(zip(ids, logged, strict=True)).items():
            stage, name = points.names[series_id]
            # Main metrics get extra room, or hundreds of layer norms would crowd them out.
            room = 2 * _MAX_VALUES if is_main(name) else _MAX_VALUES
            if not stage and (name in values or len(values) < room):
                values[name] = value if math.isfinite(value) else None
        if run.state == "running":
            run.activity = f"step {record['step'][-1]:,.0f}"
    run.values = values
