"""A run's report and console output. JSON comes in pieces, so that no run is ever held whole."""

import json
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe.reporting.events import Event, Finding, Rows
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import journal
from trainprobe_server.store.series import blocks
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.series.overview import Thinning, overview
from trainprobe_server.store.series.stitching import Stitched, shown_attempts

Json = Iterator[bytes]
#: The characters, from the console's end, that a run's page has.
SHOWN_CONSOLE = 100_000
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
# Few of these come in any run. Rows come from the chunks, and progress is no part of a report.
_FOLDED = ("started", "chart", "value", "finding", "summary", "recipe", "reused", "finished")
# A longer series is read again for each of its columns.
_MOST_HELD_ROWS = 50_000
_BUCKETS_IN_ALL, _FEWEST_BUCKETS = 50_000, 50


def folded(
    session: Session, run: Run, attempts: range, only: Container[str] | None = None
) -> Report:
    """The report of these attempts, but for its series; with the charts of `only` some series."""
    report = Report(options=run.probe, params=run.params, seed=None if run.carries_on else run.seed)
    for attempt, payload in journal.payloads(session, run, _FOLDED):
        if attempt in attempts and (only is None or _concerns(payload, only)):
            report.add(_EVENT.validate_json(payload))
    return report


def head_of(session: Session, run: Run, only: Container[str] | None = None) -> Report:
    """The run's report, but for its series."""
    report = folded(session, run, shown_attempts(run), only)
    if run.is_training:
        report.values = run.values
        report.findings[:0] = map(Finding.model_validate, run.findings)
    return report


def shared_buckets(buckets: int, series: Mapping[str, Stitched]) -> int:
    """Hundreds of charts on one page each get fewer."""
    long = sum(each.length > _FEWEST_BUCKETS for each in series.values())
    return min(buckets, max(_FEWEST_BUCKETS, _BUCKETS_IN_ALL // max(1, long)))


def thinned(series: Mapping[str, Stitched], buckets: int) -> list[str]:
    """Those of which zooming in shows more."""
    plain = {name: each for name, each in series.items() if "text" not in each.columns.values()}
    return sorted(name for name, each in plain.items() if each.length > buckets)


def report_json(
    head: Report, series: Mapping[str, Stitched], thinning: Thinning | None = None
) -> Json:
    text = {name: _named(each.columns, "text") for name, each in series.items()}
    head.text_columns = {name: list(columns) for name, columns in text.items() if columns}
    tables = ((name, _table_json(*_source(each, thinning))) for name, each in series.items())
    return model_json(head, series=object_json(tables))


def series_json(name: str, series: Stitched, thinning: Thinning | None) -> Json:
    """As a `rows` event."""
    columns, source = _source(series, thinning)
    return model_json(
        Rows.model_construct(series=name),
        numbers=_table_json(_named(columns, "number"), source),
        text=_table_json(_named(columns, "text"), source),
    )


def model_json(model: BaseModel, **fields: Json) -> Json:
    """The model, with these fields taken from pieces of JSON."""
    yield model.model_dump_json(exclude=set(fields)).encode().removesuffix(b"}")
    for name, pieces in fields.items():
        yield b"," + to_json(name) + b":"
        yield from pieces
    yield b"}"


def object_json(items: Iterable[tuple[str, Json]]) -> Json:
    yield b"{"
    for index, (key, pieces) in enumerate(items):
        yield b"," * bool(index) + to_json(key) + b":"
        yield from pieces
    yield b"}"


def console_pieces(session: Session, run: Run, *, newest_first: bool = False) -> Iterator[str]:
    """All attempts' output."""
    for _, payload in journal.payloads(session, run, ["console"], newest_first=newest_first):
        yield json.loads(payload)["text"]


def console_end(session: Session, run: Run, characters: int) -> str:
    pieces, total = [], 0
    for piece in console_pieces(session, run, newest_first=True):
        pieces.append(piece)
        if (total := total + len(piece)) >= characters:
            break
    return "".join(reversed(pieces))[-characters:]


def _concerns(payload: str, series: Container[str]) -> bool:
    """False for a chart of other series. Validating hundreds of those would cost the most."""
    event = from_json(payload)
    if event["type"] != "chart":
        return True
    prefix = f"{event['stage']}/" if event.get("stage") else ""
    return any(prefix + trace["series"] in series for trace in event["chart"]["traces"])


def _named(columns: Mapping[str, str], kind: str) -> dict[str, str]:
    return {name: kind for name in columns if columns[name] == kind}


def _source(
    series: Stitched, thinning: Thinning | None
) -> tuple[Mapping[str, str], Callable[[], Iterable[Block]]]:
    """The columns, and a way to read their rows any number of times."""
    if thinning:
        held = overview(series, thinning)
    elif series.length <= _MOST_HELD_ROWS:
        held = blocks.join(list(series.blocks()), series.columns)
    else:
        return series.columns, series.blocks
    return blocks.kinds(held), lambda: [held]


def _table_json(columns: Mapping[str, str], source: Callable[[], Iterable[Block]]) -> Json:
    def column_json(name: str) -> Json:
        yield b"["
        for index, block in enumerate(filter(blocks.length, source())):
            cells: list[Any] = blocks.join([block], {name: columns[name]})[name].tolist()
            yield b"," * bool(index) + to_json(cells, inf_nan_mode="strings")[1:-1]
        yield b"]"

    return object_json((name, column_json(name)) for name in columns)
