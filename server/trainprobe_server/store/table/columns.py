"""The runs table's columns: `params.NAME`, and a metric's `last.NAME`, `min.NAME` or `max.NAME`.

A probe's values count as metrics that have one point.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, Double, Select, Text, case, cast, func, null, select
from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_common.schemas import TRAINING, ColumnChoices
from trainprobe_server.store.models import Metric, Param, Run
from trainprobe_server.store.runs import params
from trainprobe_server.store.series.metric_names import is_held_out, is_loss, is_main

PARAMS = "params"
SUMMARIES = {"last": Metric.last, "min": Metric.least, "max": Metric.greatest}
EVERY = "*"
_SEED = re.compile(r"(?<![a-z])seed(?![a-z])")
# Params that only name a run or its output folder, and do not affect its training.
_BOOKKEEPING = re.compile(
    r"(?<![a-z])(out|output|(out|output|log|logging|save|ckpt|checkpoint|work|run|exp)"
    r".?(dir|path|folder|file|name|id))$"
)
_DEFAULT_PARAMS, _DEFAULT_METRICS = 4, 3
# A default column must be present in at least this share of the runs.
_MIN_SHARE = 1 / 3


def split(column: str) -> tuple[str, str]:
    """Split a column into its source, which may be empty, and its name.

    >>> split("min.val.loss"), split("net.width")
    (('min', 'val.loss'), ('', 'net.width'))
    """
    source, _, name = column.partition(".")
    return (source, name) if name and source in (PARAMS, *SUMMARIES) else ("", column)


def spellings(name: str) -> str:
    return f"`params.{name}` for a param; `last.{name}`, `min.{name}` or `max.{name}` for a metric"


def _check_column(column: str) -> str:
    if not split(column)[0]:
        raise ValueError(f"write {spellings(column)}")
    return column


SearchText = Annotated[str, Field(max_length=limits.SEARCH_CHARACTERS, pattern=r"^[^\x00]*$")]
Column = Annotated[SearchText, AfterValidator(_check_column)]


def number(session: Session, column: str) -> ColumnElement[Any]:
    """Return SQL for each run's value in the column, which is NULL where it is not a number."""
    source, name = split(column)
    if source == PARAMS:
        return _of_run(Param.number, Param, name)
    stored, shown = _of_run(SUMMARIES[source], Metric, name), _value(session, name, "number")
    # A running run's summary lags a little, but `Run.values` is current for its first metrics.
    return func.coalesce(shown, stored) if source == "last" else func.coalesce(stored, shown)


def text(session: Session, column: str) -> ColumnElement[Any]:
    """Return SQL for each run's value as text, which is NULL where `number` is enough."""
    source, name = split(column)
    return _of_run(Param.text, Param, name) if source == PARAMS else _value(session, name, "text")


def cells(
    session: Session, runs: Mapping[str, Mapping[str, Any]], columns: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Return each run's values in these columns. The name `*` stands for all names.

    `runs` maps ids to each run's `kind`, `params` and `values`. A cell is `None` if the run lacks
    it, and NaN if the logged value is not finite.
    """
    wanted = list(map(split, columns))
    names = {name for source, name in wanted if source != PARAMS}
    query = select(Metric.run_id, Metric.name, *SUMMARIES.values()).where(Metric.run_id.in_(runs))
    query = query if EVERY in names else query.where(Metric.name.in_(names))
    summaries: defaultdict[str, dict[str, list[Any]]] = defaultdict(dict)
    for run_id, name, *summary in session.connection().execute(query) if names else ():
        summaries[run_id][name] = summary

    def row(run_id: str, run: Mapping[str, Any]) -> dict[str, Any]:
        known, values = {PARAMS: params.flatten(run["params"])}, run["values"]
        if run["kind"] in TRAINING:  # in a probe, `None` means unknown instead
            values = {name: _or_nan(value) for name, value in values.items()}
        for index, source in enumerate(SUMMARIES):
            stored = {name: _or_nan(summary[index]) for name, summary in summaries[run_id].items()}
            known[source] = stored | values if source == "last" else values | stored
        return {
            f"{source}.{each}": known[source].get(each)
            for source, name in wanted
            for each in (known[source] if name == EVERY else [name])
        }

    return {run_id: row(run_id, run) for run_id, run in runs.items()}


def canonical_cells(row: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert cells so that JavaScript reads them exactly, and equal params look the same."""
    known = params.flatten(settings)

    def cell(column: str, value: Any) -> Any:
        source, name = split(column)
        if source == PARAMS:
            return params.canonical(value) if name in known else None
        return "NaN" if isinstance(value, float) and math.isnan(value) else value

    return {column: cell(column, value) for column, value in row.items()}


def choices(session: Session, some_runs: Select[Any]) -> ColumnChoices:
    """Return the available and the default columns for the runs that `some_runs` selects."""
    found = session.execute(some_runs.with_only_columns(Run.id, Run.values, Run.parent)).all()
    ids, enough = [run.id for run in found], _MIN_SHARE * len(found)
    settings = _param_counts(session, ids)
    by_metric = select(Metric.name, func.count()).where(Metric.run_id.in_(ids))
    metrics = Counter(dict(session.execute(by_metric.group_by(Metric.name)).all()))
    names = {*metrics, *(name for run in found for name in run.values)}

    differing = sorted(
        (bool(_SEED.search(name.lower())), -runs, len(counts) == runs, -len(counts), name)
        for name, counts in settings.items()
        if len(counts) > 1 and (runs := counts.total()) >= enough
        if len(counts) < runs or not _BOOKKEEPING.search(name.lower())
    )
    common = sorted((name for name in metrics if metrics[name] >= enough), key=_importance)
    goals = _goals_of_study(session, {run.parent for run in found})
    main = [name for name in common if is_main(name)] or common
    summaries = [f"last.{name}" for name in goals if name in names]
    summaries += [_default_column(name) for name in main if name not in goals]
    return ColumnChoices(
        goals=goals,
        params=sorted(settings),
        metrics=sorted(names),
        usual=[
            *(f"{PARAMS}.{name}" for *_, name in differing[:_DEFAULT_PARAMS]),
            *summaries[:_DEFAULT_METRICS],
        ],
    )


def _param_counts(session: Session, ids: list[str]) -> dict[str, Counter[float | str | None]]:
    """Count, for each param, how many of these runs have each value."""
    cells = Param.name, Param.number, Param.text
    query = select(*cells, func.count()).where(Param.run_id.in_(ids)).group_by(*cells)
    counts: dict[str, Counter[float | str | None]] = defaultdict(Counter)
    for name, number, text, runs in session.connection().execute(query):
        counts[name][params.canonical_of_row(number, text)] += runs
    return counts


def _goals_of_study(session: Session, parents: set[str | None]) -> dict[str, Literal["min", "max"]]:
    """Return the metric and the direction that rank these runs, if they are one study's trials."""
    parent = next(iter(parents)) if len(parents) == 1 else None
    study = session.get(Run, parent) if parent else None
    if study is None or study.kind != "study":
        return {}
    if metric := study.probe.get("maximize"):
        return {metric: "max"}
    # A trial that the library trains reports its loss as `score`.
    return {study.probe.get("minimize") or "score": "min"}


def _or_nan(value: Any) -> Any:
    return math.nan if value is None else value


def _importance(metric: str) -> tuple[bool, bool, int, str]:
    return not is_held_out(metric), not is_loss(metric), len(metric), metric


def _default_column(metric: str) -> str:
    """Choose a metric's default column: the best value if it is held out, or else the last."""
    if is_held_out(metric):
        if is_loss(metric):
            return f"min.{metric}"
        if is_main(metric):
            return f"max.{metric}"
    return f"last.{metric}"


def _of_run(cell: Any, table: type[Param | Metric], name: str) -> ColumnElement[Any]:
    return select(cell).where(table.run_id == Run.id, table.name == name).scalar_subquery()


def _value(session: Session, name: str, kind: str) -> ColumnElement[Any]:
    """Return SQL for one of `Run.values`, if it has this kind. PostgreSQL cannot cast another."""
    if not (name.isascii() and name.isprintable()) or {'"', "\\"} & set(name):
        # SQLite's JSON paths cannot express this name.
        return cast(null(), Double if kind == "number" else Text)
    place = Run.values[name]
    value = place.as_float() if kind == "number" else place.as_string()
    if session.get_bind().dialect.name == "sqlite":
        types = ["integer", "real"] if kind == "number" else ["text"]
        return case((func.json_type(Run.values, f'$."{name}"').in_(types), value))
    return case((func.json_typeof(place) == ("number" if kind == "number" else "string"), value))
