"""Listing runs. This reads only their summaries, never their points."""

from collections import defaultdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator
from sqlalchemy import Select, asc, desc, func, select
from sqlalchemy.orm import Session

from trainprobe_common import schemas
from trainprobe_common.schemas import Name
from trainprobe_server.store.models import Run, StudyTrial, Tag, User
from trainprobe_server.store.queue import queue
from trainprobe_server.store.runs import runs
from trainprobe_server.store.table import columns, query
from trainprobe_server.store.table.columns import Column, SearchText

_SORTS: dict[str, Any] = {
    "created": Run.created_at,
    "name": func.lower(Run.name),
    "state": Run.state,
    "probe": Run.probe_kind,
    "project": func.lower(func.coalesce(Run.project, "")),
    "owner": func.lower(User.name),
}
_FILTERS = {
    "state": Run.state,
    "project": Run.project,
    "owner": User.name,
    "probe": Run.probe_kind,
    "group": Run.group,
    "kind": Run.kind,
    "parent": Run.parent,
}
# Enough to find the columns in use, however many runs there are.
_RUNS_FOR_COLUMNS = 300


class RunFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    q: SearchText = Field(
        "",
        description="Words to find, and comparisons such as `params.width=128 min.val/loss<0.3`.",
    )
    id: list[Name] = Field([], max_length=1000)
    state: schemas.State | None = None
    project: Name | None = None
    owner: Name | None = None
    probe: Name | None = None
    group: Name | None = None
    tag: Name | None = None
    kind: schemas.Kind | None = None
    parent: Name | None = None
    trials: bool = Field(True, description="With `false`, the trials of studies are left out.")


class TableQuery(RunFilter):
    columns: list[Column] = Field(
        [], max_length=100, description="Such as `params.lr`, `min.val/loss`, or `last.*` for all."
    )
    sort: SearchText = Field("created", description=f"A column, or: {', '.join(_SORTS)}.")
    order: Literal["asc", "desc"] | None = Field(
        None, description="By default `asc` for `min.NAME`, and otherwise `desc`."
    )

    @field_validator("sort")
    @classmethod
    def _check_sort(cls, sort: str) -> str:
        if sort not in _SORTS and not columns.split(sort)[0]:
            raise ValueError(f"write {columns.spellings(sort)}; or one of {', '.join(_SORTS)}")
        return sort

    @property
    def is_ascending(self) -> bool:
        return self.order == "asc" if self.order else self.sort.startswith("min.")


class RunQuery(TableQuery):
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)
    canonical: bool = Field(
        False,
        description="In `cells`, equal params have one spelling, which is a number or text; "
        'and a metric that is not finite is "NaN" instead of `null`.',
    )


class FilterChoices(BaseModel):
    """The values that runs can be filtered by."""

    project: list[str]
    owner: list[str]
    probe: list[str]
    tag: list[str]


def matching(session: Session, wanted: RunFilter) -> Select[Any]:
    """Return a query for the ids of the runs that match."""
    conditions = [
        column == value for name, column in _FILTERS.items() if (value := getattr(wanted, name))
    ]
    conditions.append(~Run.is_helper)
    if wanted.tag:
        conditions.append(Run.tags.any(Tag.name == wanted.tag))
    if not wanted.trials:
        conditions.append(~select(StudyTrial.run_id).filter_by(run_id=Run.id).exists())
    if wanted.id:
        conditions.append(Run.id.in_(wanted.id))
    conditions += [query.condition(session, term) for term in query.parse(wanted.q)]
    return select(Run.id).select_from(Run).join(User).where(*conditions)


def in_order(session: Session, wanted: TableQuery) -> Select[Any]:
    """Return `matching`, sorted. Runs with a missing or NaN value come last in either order."""
    direction = asc if wanted.is_ascending else desc
    if wanted.sort in _SORTS:
        keys = [direction(_SORTS[wanted.sort])]
    else:
        cells = columns.number(session, wanted.sort), columns.text(session, wanted.sort)
        keys = [direction(cell).nulls_last() for cell in cells]
    return matching(session, wanted).order_by(*keys, Run.created_at.desc(), Run.id)


def search(session: Session, wanted: RunQuery) -> schemas.RunPage:
    ordered = in_order(session, wanted)
    ids = session.scalars(ordered.limit(wanted.limit).offset(wanted.offset)).all()
    total = session.scalar(ordered.order_by(None).with_only_columns(func.count()))
    described = describe(session, list(ids), wanted.columns)
    for run in described if wanted.canonical else ():
        run.cells = columns.canonical_cells(run.cells, run.params)
    return schemas.RunPage(runs=described, total=total or 0, notes=notes(session, wanted))


def describe(session: Session, ids: list[str], wanted: list[str]) -> list[schemas.Run]:
    """Describe these runs in this order, with their cells in the `wanted` columns."""
    rows = session.connection().execute(select(*runs.COLUMNS).join(User).where(Run.id.in_(ids)))
    names = list(rows.keys())
    found = {row.id: dict(zip(names, row, strict=True)) for row in rows.all()}
    tags = defaultdict(list)
    for run_id, tag in session.execute(select(Tag.run_id, Tag.name).where(Tag.run_id.in_(ids))):
        tags[run_id].append(tag)
    for run_id, cells in columns.cells(session, found, wanted).items() if wanted else ():
        found[run_id]["cells"] = cells
    any_queued = any(run["state"] == "queued" for run in found.values())
    waiting = queue.waiting(session) if any_queued else {}
    return [runs.from_row(found[key], tags[key], waiting.get(key)) for key in ids]


def notes(session: Session, wanted: TableQuery) -> list[str]:
    tested = [term.name for term in query.parse(wanted.q) if isinstance(term, query.Predicate)]
    return list(query.notes(session, tested + [wanted.sort] * (wanted.sort not in _SORTS)))


def column_choices(session: Session, wanted: RunFilter) -> schemas.ColumnChoices:
    newest = matching(session, wanted).order_by(Run.created_at.desc()).limit(_RUNS_FOR_COLUMNS)
    return columns.choices(session, newest)


def choices(session: Session) -> FilterChoices:
    def distinct(column: Any, *conditions: Any) -> list[str]:
        found = select(column).where(column.is_not(None), *conditions).distinct()
        return list(session.scalars(found.order_by(column).limit(500)))

    return FilterChoices(
        project=distinct(Run.project),
        owner=distinct(User.name, User.role != "worker"),
        probe=distinct(Run.probe_kind, ~Run.is_helper),
        tag=distinct(Tag.name),
    )
