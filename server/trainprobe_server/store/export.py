"""A run as a file, with every point of every segment."""

import csv
import io
from collections.abc import Iterator

from pydantic import BaseModel
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe_common import schemas
from trainprobe_server.store import reports, runs, series
from trainprobe_server.store.models import Run

_ROWS_AT_A_TIME = 50_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Export(BaseModel):
    run: schemas.Run
    #: A job's report, or one for each segment of a tracked run.
    reports: list[Report]
    console: str


def as_json(session: Session, run: Run) -> str:
    numbers = range(1, run.attempt + 1) if run.tracked else [run.attempt]
    return Export.model_construct(
        run=runs.describe(run),
        reports=[reports.report_of_attempt(session, run, number) for number in numbers],
        console=reports.console_of(session, run),
    ).model_dump_json()


def as_csv(session: Session, run: Run) -> Iterator[str]:
    """A line for each row of each series. A column that a series lacks is left empty."""
    stored = [part for parts in reports.current_series(session, run).values() for part in parts]
    columns = list(dict.fromkeys(column for part in stored for column in part.columns))
    yield _lines([["segment", "series", *map(_inert, columns)]])
    for part in stored:
        for start in range(0, part.length, _ROWS_AT_A_TIME):
            stop = min(part.length, start + _ROWS_AT_A_TIME)
            block, blank = series.read(session, part, start, stop), [""] * (stop - start)
            cells = [
                map(_cell, block[name].tolist()) if name in block else blank for name in columns
            ]
            yield _lines(
                [[part.attempt, _inert(part.name), *row] for row in zip(*cells, strict=True)]
            )


def _cell(value: float | str) -> object:
    if isinstance(value, str):
        return _inert(value)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _inert(text: str) -> str:
    """A spreadsheet shows text that follows an apostrophe, and never runs it."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def _lines(rows: list[list[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()
