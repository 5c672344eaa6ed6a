"""A run's report and console output. JSON is yielded in pieces, to bound the memory used."""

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
#: How many characters of the console's end a run's page shows.
SHOWN_CONSOLE = 100_000
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
# The events that make up a report, apart from rows, which are read from the chunks.
_REPORT_EVENTS = ("started", "chart", "value", "finding", "summary", "recipe", "reused", "finished")
# A longer series is not held in memory, but is read once for each of its columns.
_MAX_HELD_ROWS = 50_000
_TOTAL_BUCKETS, _MIN_BUCKETS = 50_000, 50


def fold_events(
    session: Session, run: Run, attempts: range, only: Container[str] | None = None
) -> Report:
    """Build these attempts' report without its series. `only` selects charts by series."""
    report = Report(
        options=run.probe, params=run.params, seed=None if run.accumulates_attempts else run.seed
    )
    for attempt, payload in journal.payloads(session, run, _REPORT_EVENTS):
        if attempt in attempts and (only is None or _is_relevant(payload, only)):
            report.add(_EVENT.validate_json(payload))
    return report


def report_without_series(session: Session, run: Run, only: Container[str] | None = None) -> Report:
    """Return the run's report without its series."""
    report = fold_events(session, run, shown_attempts(run), only)
    if run.is_training:
        report.values = run.values
        report.findings[:0] = map(Finding.model_validate, run.findings)
    return report


def shared_buckets(buckets: int, series: Mapping[str, Stitched]) -> int:
    """Return the buckets for each series, reduced if a page has hundreds of long series."""
    long = sum(each.length > _MIN_BUCKETS for each in series.values())
    return min(buckets, max(_MIN_BUCKETS, _TOTAL_BUCKETS // max(1, long)))


def thinned(series: Mapping[str, Stitched], buckets: int) -> list[str]:
    """Return the names of the series that are downsampled, so that zooming in shows more."""
    plain = {name: each for name, each in series.items() if "text" not in each.columns.values()}
    return sorted(name for name, each in plain.items() if each.length > buckets)


def report_json(
    head: Report, series: Mapping[str, Stitched], thinning: Thinning | None = None
) -> Json:
    text = {name: _columns_of_kind(each.columns, "text") for name, each in series.items()}
    head.text_columns = {name: list(columns) for name, columns in text.items() if columns}
    tables = ((name, _table_json(*_source(each, thinning))) for name, each in series.items())
    return model_json(head, series=object_json(tables))


def series_json(name: str, series: Stitched, thinning: Thinning | None) -> Json:
    """Yield one series as the JSON of a `rows` event."""
    columns, source = _source(series, thinning)
    return model_json(
        Rows.model_construct(series=name),
        numbers=_table_json(_columns_of_kind(columns, "number"), source),
        text=_table_json(_columns_of_kind(columns, "text"), source),
    )


def model_json(model: BaseModel, **fields: Json) -> Json:
    """Yield the model's JSON, with the given fields streamed from their own iterators."""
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
    """Yield the console output of all attempts."""
    for _, payload in journal.payloads(session, run, ["console"], newest_first=newest_first):
        yield json.loads(payload)["text"]


def console_end(session: Session, run: Run, characters: int) -> str:
    pieces, total = [], 0
    for piece in console_pieces(session, run, newest_first=True):
        pieces.append(piece)
        if (total := total + len(piece)) >= characters:
            break
    return "".join(reversed(pieces))[-characters:]


def _is_relevant(payload: str, series: Container[str]) -> bool:
    """Return false for a chart of none of these series. Validating hundreds of those is slow."""
    event = from_json(payload)
    if event["type"] != "chart":
        return True
    prefix = f"{event['stage']}/" if event.get("stage") else ""
    return any(prefix + trace["series"] in series for trace in event["chart"]["traces"])


def _columns_of_kind(columns: Mapping[str, str], kind: str) -> dict[str, str]:
    return {name: kind for name in columns if columns[name] == kind}


def _source(
    series: Stitched, thinning: Thinning | None
) -> tuple[Mapping[str, str], Callable[[], Iterable[Block]]]:
    """Return the columns, and a function that reads their rows and can be called repeatedly."""
    if thinning:
        block_in_memory = overview(series, thinning)
    elif series.length <= _MAX_HELD_ROWS:
        block_in_memory = blocks.join(list(series.blocks()), series.columns)
    else:
        return series.columns, series.blocks
    return blocks.kinds(block_in_memory), lambda: [block_in_memory]


def _table_json(columns: Mapping[str, str], source: Callable[[], Iterable[Block]]) -> Json:
    def column_json(name: str) -> Json:
        yield b"["
        for index, block in enumerate(filter(blocks.length, source())):
            cells: list[Any] = blocks.join([block], {name: columns[name]})[name].tolist()
            yield b"," * bool(index) + to_json(cells, inf_nan_mode="strings")[1:-1]
        yield b"]"

    return object_json((name, column_json(name)) for name in columns)
