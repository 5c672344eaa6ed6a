"""MLflow's search syntax: comparisons joined by `and`, and columns to order by."""

import fnmatch
import operator
import re
from typing import Any, NamedTuple, NoReturn

from sqlalchemy import ColumnElement, Select, asc, desc, func, or_, select
from sqlalchemy.orm import Session

from trainprobe_common.mlflow import DEFAULT_EXPERIMENT
from trainprobe_common.schemas import TRAINING
from trainprobe_server.errors import Refusal
from trainprobe_server.mlflow import experiments, reading
from trainprobe_server.mlflow.messages import SearchRequest, SearchRuns
from trainprobe_server.store.models import Run, Tag
from trainprobe_server.store.runs import params
from trainprobe_server.store.table import columns, query
from trainprobe_server.store.tracking import mlflow_tags

_FIELD = r"""(?:(?P<kind>\w+)\.)? (?P<key>`[^`]+`|"[^"]+"|[\w./-]+)"""
_COMPARISON = re.compile(
    rf"""\s* {_FIELD} \s* (?P<sign><=|>=|!=|<|>|=|(?<=\s)i?like\b) \s*
    (?P<value>'[^']*'|"[^"]*"|[-+.\w]+) (?:\s+and\s(?=.*\S)|\s*$)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ORDER = re.compile(rf"\s* {_FIELD} (?:\s+(?P<way>asc|desc))? \s*", re.VERBOSE | re.IGNORECASE)
_KINDS = {"parameter": "param", "attr": "attribute", "run": "attribute", "": "attribute"}
_OPERATORS: dict[str, Any] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TEXT_COLUMNS = {
    ("attribute", "run_id"): Run.id,
    ("attribute", "run_name"): Run.name,
    ("tag", mlflow_tags.NAME): Run.name,
    ("tag", mlflow_tags.PARENT): Run.parent,
}
_TIME_COLUMNS = {"start_time": Run.created_at, "end_time": Run.ended_at}


class FilterClause(NamedTuple):
    kind: str
    key: str
    sign: str
    value: str


def parse(text: str) -> list[FilterClause]:
    """Parse a filter into its clauses.

    >>> [tuple(each) for each in parse("metrics.`val loss` < 1e-2 AND run_name LIKE 'a and b%'")]
    [('metric', 'val loss', '<', '1e-2'), ('attribute', 'run_name', 'like', 'a and b%')]
    """
    clauses, at = [], 0
    while text[at:].strip():
        found = _COMPARISON.match(text, at) or _refuse(text[at:])
        value = found["value"][1:-1] if found["value"][0] in "'\"" else found["value"]
        clauses.append(FilterClause(*_field(found), found["sign"].lower(), value))
        at = found.end()
    return clauses


def find_runs(session: Session, wanted: SearchRuns) -> Select[Any]:
    """Return a query for the ids of the tracked and launched runs that match, in order."""
    projects = experiments.with_ids(session, wanted.experiment_ids)
    conditions = [
        Run.kind.in_(() if wanted.view_type == "DELETED_ONLY" else TRAINING),
        func.coalesce(Run.project, DEFAULT_EXPERIMENT).in_(projects),
        *(_condition(session, each) for each in parse(wanted.filter)),
    ]
    keys = [key for text in wanted.order_by for key in _order(session, text)]
    return select(Run.id).where(*conditions).order_by(*keys, Run.created_at.desc(), Run.id)


def find_experiments(session: Session, wanted: SearchRequest) -> list[str]:
    """Return the names of the experiments that match. Only the name can be filtered or sorted."""
    names = [] if wanted.view_type == "DELETED_ONLY" else experiments.names(session)
    for kind, key, sign, value in parse(wanted.filter):
        if (kind, key) != ("attribute", "name"):
            _refuse(f"{kind}.{key}")
        names = [name for name in names if _matches(name, sign, value)]
    for text in wanted.order_by[:1]:
        if not (found := _ORDER.fullmatch(text)) or _field(found) != ("attribute", "name"):
            _refuse(text)
        names.sort(reverse=(found["way"] or "").lower() == "desc")
    return names


def _condition(session: Session, clause: FilterClause) -> Any:
    kind, key, sign, value = clause
    number = params.as_number(value)
    if (kind, key) in _TEXT_COLUMNS:
        return _compare_text(session, _TEXT_COLUMNS[kind, key], sign, value)
    if kind == "metric" and sign in _OPERATORS and number is not None:
        return _OPERATORS[sign](columns.number(session, f"last.{key}"), number)
    if kind == "attribute" and key in _TIME_COLUMNS and sign in _OPERATORS and number is not None:
        return _OPERATORS[sign](_TIME_COLUMNS[key], number / 1000)
    if (kind, key) == ("attribute", "status") and sign in ("=", "!="):
        has_status = Run.state.in_(reading.states_with(value))
        return has_status if sign == "=" else ~has_status
    if kind == "param" and sign in ("=", "!="):
        return query.condition(session, query.Predicate(f"params.{key}", sign, value))
    if kind == "tag" and sign == "=" and not {'"', "\\"} & set(key):
        is_labelled = Run.tags.any(Tag.name == mlflow_tags.label_of(key, value))
        return or_(is_labelled, Run.environment[key].as_string() == value)
    return _refuse(f"{kind}.{key} {sign} {value}")


def _compare_text(session: Session, cell: Any, sign: str, value: str) -> Any:
    if sign == "ilike":
        return cell.ilike(value.replace("\\", "\\\\"), escape="\\")
    if sign != "like":
        return _OPERATORS[sign](cell, value)
    if session.get_bind().dialect.name == "sqlite":  # whose LIKE ignores case
        return cell.op("GLOB", is_comparison=True)(_as_glob(value))
    return cell.like(value.replace("\\", "\\\\"), escape="\\")


def _matches(name: str, sign: str, value: str) -> bool:
    if sign in _OPERATORS:
        return bool(_OPERATORS[sign](name, value))
    fold = str.lower if sign == "ilike" else str
    return fnmatch.fnmatchcase(fold(name), fold(_as_glob(value)))


def _as_glob(pattern: str) -> str:
    """Convert a LIKE pattern to a glob.

    >>> _as_glob("a_[1]*%")
    'a?[[]1][*]*'
    """
    return re.sub(r"[\[*?]", r"[\g<0>]", pattern).replace("%", "*").replace("_", "?")


def _order(session: Session, text: str) -> list[ColumnElement[Any]]:
    found = _ORDER.fullmatch(text) or _refuse(text)
    kind, key = _field(found)
    cells: list[Any]
    if kind in ("metric", "param"):
        column = f"{'last' if kind == 'metric' else 'params'}.{key}"
        cells = [columns.number(session, column), columns.text(session, column)]
    elif (kind, key) in _TEXT_COLUMNS:
        cells = [_TEXT_COLUMNS[kind, key]]
    else:
        cells = [
            _TIME_COLUMNS[key] if kind == "attribute" and key in _TIME_COLUMNS else _refuse(text)
        ]
    direction = desc if (found["way"] or "").lower() == "desc" else asc
    return [direction(cell).nulls_last() for cell in cells]


def _field(found: re.Match[str]) -> tuple[str, str]:
    kind = (found["kind"] or "").lower().removesuffix("s")
    return _KINDS.get(kind, kind), found["key"].strip('`"')


def _refuse(part: str) -> NoReturn:
    raise Refusal(
        f"A search by `{part.strip()[:200]}` is not supported. Join comparisons such as "
        "metrics.loss < 0.5, params.net = 'small' or tags.team = 'vision' with `and`."
    )
