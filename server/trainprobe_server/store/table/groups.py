"""Runs grouped by params, with each metric's mean and spread over the runs of a group."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_common.schemas import GroupPage, RunGroup, Spread
from trainprobe_server.store.models import Metric
from trainprobe_server.store.runs import params
from trainprobe_server.store.series.metric_names import is_loss
from trainprobe_server.store.table import columns, query, search
from trainprobe_server.store.table.columns import Column

_MAX_KEYS = 10


class GroupQuery(search.RunQuery):
    by: list[Column] = Field(min_length=1, max_length=_MAX_KEYS, description="Such as `params.lr`.")


class ExportQuery(search.TableQuery):
    by: list[Column] = Field([], max_length=_MAX_KEYS, description="Export a line for each group.")


def page(session: Session, wanted: GroupQuery) -> GroupPage:
    groups = grouped(session, wanted, wanted.by)
    return GroupPage(
        groups=groups[wanted.offset : wanted.offset + wanted.limit],
        total=len(groups),
        notes=[*dict.fromkeys([*search.notes(session, wanted), *query.notes(session, wanted.by)])],
    )


def grouped(session: Session, wanted: search.TableQuery, by: list[str]) -> list[RunGroup]:
    """Group the runs. A sort by one of `columns` uses its mean, and any other uses the keys."""
    measured = [column for column in dict.fromkeys(wanted.columns) if column not in by]
    keys = [read(session, column) for column in by for read in (columns.number, columns.text)]
    cells = [columns.number(session, column) for column in measured]
    matching = search.matching(session, wanted)
    members: defaultdict[tuple[Any, ...], dict[str, Any]] = defaultdict(dict)
    for run_id, *row in session.execute(matching.add_columns(*keys, *cells)):
        key = tuple(map(params.canonical_of_row, row[: len(keys) : 2], row[1 : len(keys) : 2]))
        members[key][run_id] = dict(zip(measured, row[len(keys) :], strict=True))
    ended_as_nan = defaultdict(set)
    not_finite = select(Metric.run_id, Metric.name).where(Metric.last.is_(None))
    for run_id, name in session.execute(not_finite.where(Metric.run_id.in_(matching))):
        ended_as_nan[run_id].add(name)

    groups = [
        RunGroup(
            key=dict(zip(by, key, strict=True)),
            runs=len(members[key]),
            cells={column: _spread(column, members[key], ended_as_nan) for column in measured},
        )
        for key in sorted(members, key=lambda key: list(map(_sort_key, key)))
    ]
    if wanted.sort in by or wanted.sort in measured:
        return _sorted(groups, wanted.sort, wanted.is_ascending)
    return groups


def _spread(
    column: str,
    runs: Mapping[str, Mapping[str, float | None]],
    ended_as_nan: Mapping[str, set[str]],
) -> Spread:
    """Summarise a column over a group.

    The mean is `None` if a diverged run has no value: skipping that run would flatter the group.
    """
    source, name = columns.split(column)
    cells = {run_id: row[column] for run_id, row in runs.items()}
    diverged = [
        run_id
        for run_id in runs
        if source != columns.PARAMS
        and any(each == name or is_loss(each) for each in ended_as_nan.get(run_id, ()))
    ]
    known = np.array([cell for cell in cells.values() if cell is not None], float)
    counted = known if all(cells[run_id] is not None for run_id in diverged) else known[:0]
    with np.errstate(all="ignore"):  # the square of a diverged loss may overflow
        mean = counted.mean() if len(counted) else math.nan
        deviation = counted.std(ddof=1) if len(counted) > 1 else math.nan
    return Spread(
        mean=mean if math.isfinite(mean) else None,
        deviation=deviation if math.isfinite(deviation) else None,
        count=len(known),
        diverged=len(diverged),
    )


def _sorted(groups: list[RunGroup], column: str, is_ascending: bool) -> list[RunGroup]:
    """Sort groups. In either order, those with a diverged run come later, and empty cells last."""

    def cell(group: RunGroup) -> float | str | None:
        return group.key[column] if column in group.key else group.cells[column].mean

    def tier(group: RunGroup) -> tuple[int, float]:
        diverged = group.cells[column].diverged if column in group.cells else 0
        kind = _sort_key(cell(group))[0]
        return min(kind, 1) if diverged else kind, diverged / group.runs

    ordered = sorted(groups, key=lambda group: _sort_key(cell(group)), reverse=not is_ascending)
    return sorted(ordered, key=tier)


def _sort_key(cell: float | str | None) -> tuple[int, float | str]:
    """Return a sort key that puts numbers first, then text, then missing values."""
    return (2, 0) if cell is None else (isinstance(cell, str), cell)
