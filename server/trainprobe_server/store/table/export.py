"""Exporting one run, with every point of every segment, or the runs table."""

import csv
import io
import math
import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic_core import to_json
from sqlalchemy.orm import Session

from trainprobe import Report
from trainprobe.reporting import html
from trainprobe_server.store.models import Run, Series
from trainprobe_server.store.runs import params, reports, runs
from trainprobe_server.store.series import blocks
from trainprobe_server.store.series.overview import Thinning
from trainprobe_server.store.series.series import parts_of
from trainprobe_server.store.series.stitching import series_of, shown_attempts
from trainprobe_server.store.table import groups, search
from trainprobe_server.templating import render

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_BUCKETS_IN_HTML = 5000
_RUNS_AT_A_TIME = 500
# A spreadsheet's cell holds 32,767 characters.
_CELL_CHARACTERS = 32_000
_REPORT_PLACEHOLDER = "\0"


def as_json(session: Session, run: Run) -> reports.Json:
    """Yield the run, its reports (one for each attempt that is shown) and its console, as JSON."""

    def each_report() -> reports.Json:
        yield b"["
        for index, number in enumerate(shown_attempts(run)):
            one = range(number, number + 1)
            yield b"," * bool(index)
            head = reports.fold_events(session, run, one)
            yield from reports.report_json(head, series_of(session, run, one, with_abandoned=True))
        yield b"]"

    def console() -> reports.Json:
        yield b'"'
        yield from (to_json(piece)[1:-1] for piece in reports.console_pieces(session, run))
        yield b'"'

    described = iter([runs.describe(run).model_dump_json().encode()])
    parts = {"run": described, "reports": each_report(), "console": console()}
    return reports.object_json(parts.items())


def as_html(session: Session, run: Run) -> Iterator[bytes]:
    preface = render("export", run=runs.describe(run), command=_command_of(run))
    console = reports.console_end(session, run, reports.SHOWN_CONSOLE)
    page = html.page(_REPORT_PLACEHOLDER, run.name, preface, console)
    before, _, after = page.partition(_REPORT_PLACEHOLDER)
    series = series_of(session, run, shown_attempts(run))
    buckets = reports.shared_buckets(_BUCKETS_IN_HTML, series)
    yield before.encode()
    for piece in reports.report_json(
        reports.report_without_series(session, run), series, Thinning(buckets)
    ):
        yield piece.replace(b"<", b"\\u003c")  # users' text must not end the script element
    yield after.encode()


def as_csv(session: Session, run: Run) -> Iterator[bytes]:
    """Yield a line for each row of each series. A column that a series lacks is left empty.

    Facts about the whole run go in extra columns of the first line, so that every line is still a
    point.
    """
    parts = parts_of(session, run.id, Series.attempt >= shown_attempts(run).start)
    columns = list(dict.fromkeys(column for part in parts for column in part.series.columns))
    outcome = _run_columns(run, reports.report_without_series(session, run))
    outcome["run_console"] = reports.console_end(session, run, _CELL_CHARACTERS)
    yield _csv_lines([["segment", "series", *map(_escape_formula, columns), *outcome]])
    run_cells = list(map(_escape_formula, outcome.values()))
    empty_cells = [""] * len(run_cells)
    for part in parts:
        labels = [part.series.attempt, _escape_formula(part.series.name)]
        for stored in part.blocks():
            block = blocks.join([stored], part.series.columns)
            blank = [""] * blocks.length(block)
            cells = [
                map(_cell, block[name].tolist()) if name in block else blank for name in columns
            ]
            rows = enumerate(zip(*cells, strict=True))
            yield _csv_lines(
                [[*labels, *row, *(empty_cells if at else run_cells)] for at, row in rows]
            )
            run_cells = empty_cells
    if run_cells is not empty_cells:
        yield _csv_lines([[*[""] * (2 + len(columns)), *run_cells]])


def _command_of(run: Run) -> str:
    if run.kind == "tracked":
        return str(run.environment.get("command", ""))
    return shlex.join(run.probe["command"]) if run.command else ""


def _run_columns(run: Run, report: Report) -> dict[str, str]:
    recipe = report.recipe
    settings = recipe and [f"{s.name}={s.value}: {s.reason}" for s in recipe.settings]
    steps = recipe and [*recipe.edits, recipe.command or ("" if recipe.edits else recipe.code)]
    lines = {
        "run_state": [run.state],
        "run_command": [_command_of(run)],
        "run_cause": [run.failure["cause"]] if run.failure else [],
        "run_note": [run.note],
        "run_answer": [report.summary],
        "run_recipe": [*(settings or ()), *(steps or ())],
        "run_values": [f"{name}={value}" for name, value in report.values.items()],
        "run_findings": [f"{each.severity}: {each.message}" for each in report.findings],
        "run_stages": [f"{stage}: {answer}" for stage, answer in report.stages.items() if answer],
    }
    return {name: "\n".join(filter(None, text))[:_CELL_CHARACTERS] for name, text in lines.items()}


def table_as_csv(session: Session, wanted: search.TableQuery) -> Iterator[bytes]:
    ids = list(session.scalars(search.in_order(session, wanted)))

    def pages() -> Iterator[list[dict[str, Any]]]:
        for start in range(0, len(ids), _RUNS_AT_A_TIME):
            batch = search.describe(session, ids[start : start + _RUNS_AT_A_TIME], wanted.columns)
            yield [run.as_row() for run in batch]

    # What `*` stands for is known only once every run has been seen.
    names = list(dict.fromkeys(name for page in pages() for row in page for name in row))
    yield _csv_lines([list(map(_escape_formula, names))])
    for page in pages():
        yield _csv_lines([[_table_cell(row.get(name)) for name in names] for row in page])


def groups_as_csv(session: Session, wanted: groups.ExportQuery) -> Iterator[bytes]:
    """Yield a line for each group: its params, its number of runs, and four cells a column."""
    found = groups.grouped(session, wanted, wanted.by)
    measured = [column for column in dict.fromkeys(wanted.columns) if column not in wanted.by]
    figures = ("mean", "deviation", "count", "diverged")
    names = [f"{column} {figure}" for column in measured for figure in figures]
    yield _csv_lines([[*dict.fromkeys(wanted.by), "runs", *names]])
    for group in found:
        key = ["" if cell is None else _cell(cell) for cell in group.key.values()]
        line: list[object] = [*key, group.runs]
        for spread in (group.cells[column] for column in measured):
            mean = "NaN" if spread.mean is None and spread.diverged else spread.mean
            line += [mean, spread.deviation, spread.count, spread.diverged]
        yield _csv_lines([line])


def _table_cell(value: object) -> object:
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return _escape_formula(params.as_text(value)) if isinstance(value, str | list | dict) else value


def _cell(value: float | str) -> object:
    if isinstance(value, str):
        return _escape_formula(value)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def _csv_lines(rows: list[list[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode()
