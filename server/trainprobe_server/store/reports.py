"""A run's report and console output."""

import json
import math

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe.reporting.events import Event
from trainprobe_server.store import blocks, journal, series
from trainprobe_server.store.blocks import Block
from trainprobe_server.store.models import Run, Series

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
# Few of these come in any run. Rows come from the chunks, and progress is no part of a report.
_FOLDED = ("started", "chart", "value", "finding", "summary", "recipe", "reused", "finished")


def report_of(session: Session, run: Run, buckets: int | None = None) -> Report:
    """With `buckets`, long series are thinned for drawing."""
    report = _folded(session, run, range(1 if run.tracked else run.attempt, run.attempt + 1))
    for name, parts in current_series(session, run).items():
        _put(report, name, stitched(session, parts, buckets))
    if run.kind == "track":
        report.values = run.values
    return report


def report_of_attempt(session: Session, run: Run, number: int) -> Report:
    report = _folded(session, run, range(number, number + 1))
    for stored in series.of_run(session, run.id, Series.attempt == number):
        _put(report, stored.name, series.read(session, stored))
    return report


def current_series(session: Session, run: Run) -> dict[str, list[Series]]:
    """By name: a job's from its latest attempt, and a tracked run's from every segment."""
    found: dict[str, list[Series]] = {}
    for stored in series.of_run(
        session, run.id, Series.attempt >= (1 if run.tracked else run.attempt)
    ):
        found.setdefault(stored.name, []).append(stored)
    return found


def stitched(
    session: Session, parts: list[Series], buckets: int | None, window: series.Window | None = None
) -> Block:
    """One series from its segments. Where a later segment repeats steps, it is the one kept."""
    columns = parts[-1].columns
    parts = [part for part in parts if part.columns.items() <= columns.items()]
    pieces, resumed_at = [], math.inf
    for part in reversed(parts):
        block = (
            series.overview(session, part, buckets, window)
            if buckets
            else series.read(session, part)
        )
        if len(parts) > 1 and part.columns.get("step") == "number":
            block = blocks.pick(block, block["step"] < resumed_at)
            resumed_at = min(resumed_at, series.read(session, part, 0, 1)["step"][0])
        pieces.append(block)
    return blocks.join(pieces[::-1], columns)


def _folded(session: Session, run: Run, attempts: range) -> Report:
    report = Report(options=run.probe, params=run.params, seed=None if run.tracked else run.seed)
    for attempt, payload in journal.payloads(session, run, _FOLDED):
        if attempt in attempts:
            report.add(_EVENT.validate_json(payload))
    return report


def _put(report: Report, name: str, block: Block) -> None:
    report.series[name] = {column: cells.tolist() for column, cells in block.items()}
    if text := [column for column, cells in block.items() if cells.dtype == object]:
        report.text_columns[name] = text


def console_of(session: Session, run: Run, last: int | None = None) -> str:
    """All attempts' output, or its `last` characters."""
    pieces, total = [], 0
    for _, payload in journal.payloads(session, run, ["console"], newest_first=True):
        pieces.append(json.loads(payload)["text"])
        total += len(pieces[-1])
        if last and total >= last:
            break
    return "".join(reversed(pieces))[-(last or 0) :]
