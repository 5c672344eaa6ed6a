"""Each run's numbered events. The caller holds the run's row, so numbers have no gaps."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence

from pydantic_core import PydanticSerializationError
from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from trainprobe.reporting import events
from trainprobe_common import limits
from trainprobe_common.schemas import StreamEvent
from trainprobe_server.errors import Invalid, TooLarge
from trainprobe_server.store import series
from trainprobe_server.store.models import Event, Run, Series

_HEADLINE_VALUES = 40


def append(session: Session, run: Run, attempt: int, batch: Iterable[StreamEvent]) -> None:
    records = []
    for event in batch:
        if isinstance(event, events.Rows):
            stored = series.append(session, run.id, attempt, event)
            payload = _pointer(event, stored)
        else:
            payload = _as_json(event)
        if attempt == run.attempt:
            _summarise(run, event)
        if len(payload) > limits.EVENT_CHARACTERS:
            raise TooLarge(
                f"A `{event.type}` event may have {limits.EVENT_CHARACTERS:,} characters, "
                f"and this one has {len(payload):,}."
            )
        run.cursor += 1
        place = {"run_id": run.id, "cursor": run.cursor, "attempt": attempt}
        records.append(place | {"type": event.type, "payload": payload})
    if records:
        session.connection().execute(insert(Event), records)


def read_after(session: Session, run_id: str, cursor: int, most: int) -> list[tuple[int, str]]:
    """The next events as (cursor, JSON)."""
    query = select(Event.cursor, Event.type, Event.payload).where(
        Event.run_id == run_id, Event.cursor > cursor
    )
    found = session.execute(query.order_by(Event.cursor).limit(most)).all()
    return [(at, _rows(session, data) if kind == "rows" else data) for at, kind, data in found]


def payloads(
    session: Session, run: Run, types: Sequence[str], *, newest_first: bool = False
) -> Iterator[tuple[int, str]]:
    """The run's events of these types, as (attempt, JSON)."""
    query = select(Event.attempt, Event.payload).where(
        Event.run_id == run.id, Event.type.in_(types)
    )
    order = Event.cursor.desc() if newest_first else Event.cursor.asc()
    with session.execute(query.order_by(order).execution_options(yield_per=200)) as found:
        yield from ((attempt, payload) for attempt, payload in found)


def _as_json(event: StreamEvent) -> str:
    try:
        return event.model_dump_json()
    except PydanticSerializationError:
        raise Invalid(
            "events", f"A `{event.type}` event is nested too deep, or is not Unicode"
        ) from None


def _summarise(run: Run, event: StreamEvent) -> None:
    match event:
        case events.Progress():
            run.progress = min(1, event.done / event.total)
            run.activity = event.label[: limits.NAME_CHARACTERS]
        case events.Rows(stage="", numbers={"step": [*_, step], "value": [*_, value]}) if (
            run.kind == "track"
        ):
            run.activity = f"step {step:,.0f}"
            if event.series in run.values or len(run.values) < _HEADLINE_VALUES:
                run.values = run.values | {event.series: value if math.isfinite(value) else None}
        case events.Summary(stage=""):
            run.summary = event.text[: limits.CAUSE_CHARACTERS]
        case events.Value(stage="") if len(run.values) < _HEADLINE_VALUES:
            run.values = run.values | {event.name: event.value}


def _pointer(rows: events.Rows, stored: Series) -> str:
    return json.dumps(
        {
            "id": stored.id,
            "span": [stored.length - rows.count, stored.length],
            "stage": rows.stage,
            "series": rows.series,
            "numbers": list(rows.numbers),
            "text": list(rows.text),
        }
    )


def _rows(session: Session, payload: str) -> str:
    pointer = json.loads(payload)
    block = series.read(session, session.get_one(Series, pointer["id"]), *pointer["span"])
    return events.Rows.model_construct(
        stage=pointer["stage"],
        series=pointer["series"],
        numbers={name: block[name].tolist() for name in pointer["numbers"]},
        text={name: block[name].tolist() for name in pointer["text"]},
    ).model_dump_json()
