"""Listing runs, from their summary rows alone."""

import math
import operator
import re
from collections import defaultdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, case, false, func, or_, select
from sqlalchemy.orm import Session

from trainprobe_common import schemas
from trainprobe_common.schemas import Name
from trainprobe_server.store import queue, runs
from trainprobe_server.store.models import Run, Tag, User

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_TERM = re.compile(r'([\w./-]+)\s*(<=|>=|<|>|=)\s*(\S+)|"([^"]+)"|(\S+)')
_SORTS = {
    "created": Run.created_at,
    "name": func.lower(Run.name),
    "state": Run.state,
    "probe": Run.probe_kind,
    "project": func.lower(func.coalesce(Run.project, "")),
    "owner": func.lower(User.name),
}


class RunQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    q: Annotated[str, Field(max_length=300, pattern=r"^[^\x00]*$")] = Field(
        "", description="Words to find, and tests of params or values, such as `width=128 lr<0.01`."
    )
    state: schemas.State | None = None
    project: Name | None = None
    owner: Name | None = None
    probe: Name | None = None
    group: Name | None = None
    tag: Name | None = None
    kind: schemas.Kind | None = None
    parent: Name | None = None
    sort: Literal["created", "name", "state", "probe", "project", "owner"] = "created"
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class Choices(BaseModel):
    """What there is to filter by."""

    project: list[str]
    owner: list[str]
    probe: list[str]
    tag: list[str]


def search(session: Session, query: RunQuery) -> schemas.RunPage:
    columns = {"state": Run.state, "project": Run.project, "owner": User.name}
    columns |= {"probe": Run.probe_kind, "group": Run.group, "kind": Run.kind, "parent": Run.parent}
    conditions = [
        column == value for name, column in columns.items() if (value := getattr(query, name))
    ]
    if query.tag:
        conditions.append(Run.tags.any(Tag.name == query.tag))
    conditions += [_term(session, *parts) for parts in _TERM.findall(query.q)]
    matching = select(*runs.COLUMNS).join(User).where(*conditions)
    key = getattr(_SORTS[query.sort], query.order)()
    page = matching.order_by(key, Run.created_at.desc(), Run.id)
    rows = session.connection().execute(page.limit(query.limit).offset(query.offset))
    names = list(rows.keys())
    found = {row.id: dict(zip(names, row, strict=True)) for row in rows.all()}
    total = session.scalar(matching.with_only_columns(func.count(), maintain_column_froms=True))
    tags = defaultdict(list)
    for run_id, tag in session.execute(select(Tag.run_id, Tag.name).where(Tag.run_id.in_(found))):
        tags[run_id].append(tag)
    some_wait = any(run["state"] == "queued" for run in found.values())
    waiting = queue.waiting(session) if some_wait else {}
    described = [runs.from_row(run, tags[key], waiting.get(key)) for key, run in found.items()]
    return schemas.RunPage(runs=described, total=total or 0)


def choices(session: Session) -> Choices:
    def distinct(column: Any, *conditions: Any) -> list[str]:
        query = select(column).where(column.is_not(None), *conditions).distinct()
        return list(session.scalars(query.order_by(column).limit(500)))

    return Choices(
        project=distinct(Run.project),
        owner=distinct(User.name, User.role != "worker"),
        probe=distinct(Run.probe_kind),
        tag=distinct(Tag.name),
    )


def _term(
    session: Session, name: str, sign: str, value: str, phrase: str, word: str
) -> ColumnElement[bool]:
    if not name:
        text = phrase or word
        fields = (
            Run.id,
            Run.name,
            Run.project,
            Run.group,
            Run.note,
            Run.summary,
            Run.probe_kind,
            User.name,
        )
        tagged = Run.tags.any(Tag.name.icontains(text, autoescape=True))
        return or_(tagged, *(field.icontains(text, autoescape=True) for field in fields))
    places = [Run.params[name], Run.values[name]]
    if len(path := name.split(".")) > 1 and all(path):
        places.append(Run.params[tuple(path)])
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        return or_(*(place.as_string() == value for place in places)) if sign == "=" else false()
    return or_(*(_COMPARISONS[sign](_as_number(session, place), number) for place in places))


def _as_number(session: Session, place: Any) -> Any:
    """NULL for anything else: PostgreSQL would fail to cast it, and SQLite would sort it last."""
    if session.get_bind().dialect.name == "sqlite":
        return case((func.typeof(place.as_float()).in_(["integer", "real"]), place.as_float()))
    return case((func.json_typeof(place) == "number", place.as_float()))
