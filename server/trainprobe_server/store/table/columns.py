"""The runs table's columns: `params.NAME`, and a metric's `last.NAME`, `min.NAME` or `max.NAME`.

A probe's values count as metrics that have one point.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, Double, Select, Text, case, cast, func, null, select
from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_common.schemas import ColumnChoices
from trainprobe_server.store.models import Metric, Param, Run
from trainprobe_server.store.runs import params
from trainprobe_server.store.series.metric_names import is_held_out, is_loss, is_main

PARAMS = "params"
SUMMARIES = {"last": Metric.last, "min": Metric.least, "max": Metric.greatest}
EVERY = "*"
_SEED = re.compile(r"(?<![a-z])seed(?![a-z])")
_USUAL_PARAMS, _USUAL_METRICS = 4, 3
# A column that most runs lack would only take room.
_USUAL_SHARE = 1 / 3
_MANY_RUNS = 8


def split(column: str) -> tuple[str, str]:
    """
    >>> split("min.val.loss"), split("net.width")
    (('min', 'val.loss'), ('', 'net.width'))
    """
    source, _, name = column.partition(".")
    return (source, name) if name and source in (PARAMS, *SUMMARIES) else ("", column)


def spellings(name: str) -> str:
    return f"`params.{name}` for a param; `last.{name}`, `min.{name}` or `max.{name}` for a metric"


def _check(column: str) -> str:
    if not split(column)[0]:
        raise ValueError(f"write {spellings(column)}")
    return column


SearchText = Annotated[str, Field(max_length=limits.SEARCH_CHARACTERS, pattern=r"^[^\x00]*$")]
Column = Annotated[SearchText, AfterValidator(_check)]


def number(session: Session, column: str) -> ColumnElement[Any]:
    """Each run's cell, or NULL where that is no number."""
    source, name = split(column)
    if source == PARAMS:
        return _of_run(Param.number, Param, name)
    stored, shown = _of_run(SUMMARIES[source], Metric, name), _value(session, name, "number")
    # A running run's summary lags a little, but its first few metrics are among its values.
    return func.coalesce(shown, stored) if source == "last" else func.coalesce(stored, shown)


def text(session: Session, column: str) -> ColumnElement[Any]:
    """Each run's cell, or NULL where that is a number."""
    source, name = split(column)
    return _of_run(Param.text, Param, name) if source == PARAMS else _value(session, name, "text")


def cells(
    session: Session, runs: Mapping[str, Mapping[str, Any]], columns: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """For runs given by id, with their `params` and `values`. The name `*` stands for all."""
    wanted = list(map(split, columns))
    names = {name for source, name in wanted if source != PARAMS}
    query = select(Metric.run_id, Metric.name, *SUMMARIES.values()).where(Metric.run_id.in_(runs))
    query = query if EVERY in names else query.where(Metric.name.in_(names))
    summaries: defaultdict[str, dict[str, list[Any]]] = defaultdict(dict)
    for run_id, name, *summary in session.connection().execute(query) if names else ():
        summaries[run_id][name] = summary

    def row(run_id: str, run: Mapping[str, Any]) -> dict[str, Any]:
        known = {PARAMS: params.flatten(run["params"])}
        for index, source in enumerate(SUMMARIES):
            stored = {name: summary[index] for name, summary in summaries[run_id].items()}
            known[source] = stored | run["values"] if source == "last" else run["values"] | stored
        return {
            f"{source}.{each}": known[source].get(each)
            for source, name in wanted
            for each in (known[source] if name == EVERY else [name])
        }

    return {run_id: row(run_id, run) for run_id, run in runs.items()}


def choices(session: Session, some_runs: Select[Any]) -> ColumnChoices:
    """Of the runs whose ids this selects."""
    found = session.execute(some_runs.with_only_columns(Run.id, Run.values)).all()
    ids, enough = [run.id for run in found], _USUAL_SHARE * len(found)
    distinct = func.count(Param.number.distinct()) + func.count(Param.text.distinct())
    by_param = select(Param.name, func.count(), distinct, func.count(Param.number))
    settings = session.execute(by_param.where(Param.run_id.in_(ids)).group_by(Param.name)).all()
    by_metric = select(Metric.name, func.count()).where(Metric.run_id.in_(ids))
    metrics = Counter(dict(session.execute(by_metric.group_by(Metric.name)).all()))

    differing = sorted(
        (bool(_SEED.search(name.lower())), -runs, values == runs, -values, name)
        for name, runs, values, numbers in settings
        # Text that is new in each of many runs is a path or a name, and no setting to compare by.
        if values > 1 and runs >= enough and (numbers or values < max(runs, _MANY_RUNS))
    )
    common = sorted((name for name in metrics if metrics[name] >= enough), key=_importance)
    main = [name for name in common if is_main(name)]
    return ColumnChoices(
        params=sorted(name for name, *_ in settings),
        metrics=sorted({*metrics, *(name for run in found for name in run.values)}),
        usual=[
            *(f"{PARAMS}.{name}" for *_, name in differing[:_USUAL_PARAMS]),
            *map(_usual_summary, (main or common)[:_USUAL_METRICS]),
        ],
    )


def _importance(metric: str) -> tuple[bool, bool, int, str]:
    return not is_held_out(metric), not is_loss(metric), len(metric), metric


def _usual_summary(metric: str) -> str:
    """A held-out metric is judged by its best checkpoint, and a noisy training one by its end."""
    if is_held_out(metric):
        if is_loss(metric):
            return f"min.{metric}"
        if is_main(metric):
            return f"max.{metric}"
    return f"last.{metric}"


def _of_run(cell: Any, table: type[Param | Metric], name: str) -> ColumnElement[Any]:
    return select(cell).where(table.run_id == Run.id, table.name == name).scalar_subquery()


def _value(session: Session, name: str, kind: str) -> ColumnElement[Any]:
    """One of the run's `values`, if it is of this kind: PostgreSQL would fail to cast another."""
    if not (name.isascii() and name.isprintable()) or {'"', "\\"} & set(name):
        return cast(null(), Double if kind == "number" else Text)  # SQLite's paths cannot say it
    place = Run.values[name]
    value = place.as_float() if kind == "number" else place.as_string()
    if session.get_bind().dialect.name == "sqlite":
        types = ["integer", "real"] if kind == "number" else ["text"]
        return case((func.json_type(Run.values, f'$."{name}"').in_(types), value))
    return case((func.json_typeof(place) == ("number" if kind == "number" else "string"), value))
