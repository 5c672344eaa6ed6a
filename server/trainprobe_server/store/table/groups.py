"""Runs grouped by params, with each metric's mean and spread over the runs of a group."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from pydantic import Field
from sqlalchemy.orm import Session

from trainprobe_common.schemas import Group, GroupPage, Spread
from trainprobe_server.store.table import columns, query, search
from trainprobe_server.store.table.columns import Column


class GroupQuery(search.RunQuery):
    by: list[Column] = Field(min_length=1, max_length=10, description="Such as `params.lr`.")


def grouped(session: Session, wanted: GroupQuery) -> GroupPage:
    """A `sort` by one of the `columns` goes by its mean, and any other by the groups' keys."""
    measured = [column for column in wanted.columns if column not in wanted.by]
    keys = [read(session, by) for by in wanted.by for read in (columns.number, columns.text)]
    cells = [columns.number(session, column) for column in measured]
    members: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for row in session.execute(search.matching(session, wanted).add_columns(*keys, *cells)):
        pairs = zip(row[1 : 1 + len(keys) : 2], row[2 : 1 + len(keys) : 2], strict=True)
        key = tuple(text if number is None else number for number, text in pairs)
        members[key].append(row[1 + len(keys) :])

    groups = []
    for key in sorted(members, key=lambda key: list(map(_position, key))):
        spreads = map(_spread, zip(*members[key], strict=True))
        groups.append(
            Group(
                key=dict(zip(wanted.by, key, strict=True)),
                runs=len(members[key]),
                cells=dict(zip(measured, spreads, strict=True)),
            )
        )
    if wanted.sort in wanted.by or wanted.sort in measured:
        groups = _sorted(groups, wanted.sort, wanted.is_ascending)
    return GroupPage(
        groups=groups[wanted.offset : wanted.offset + wanted.limit],
        total=len(groups),
        notes=[*dict.fromkeys([*search.notes(session, wanted), *query.notes(session, wanted.by)])],
    )


def _spread(cells: tuple[float | None, ...]) -> Spread:
    known = np.array([cell for cell in cells if cell is not None], float)
    with np.errstate(all="ignore"):  # the square of a loss that blew up
        mean = known.mean() if len(known) else math.nan
        deviation = known.std(ddof=1) if len(known) > 1 else math.nan
    return Spread(
        mean=mean if math.isfinite(mean) else None,
        deviation=deviation if math.isfinite(deviation) else None,
        count=len(known),
    )


def _sorted(groups: list[Group], column: str, is_ascending: bool) -> list[Group]:
    def cell(group: Group) -> float | str | None:
        return group.key[column] if column in group.key else group.cells[column].mean

    ordered = sorted(groups, key=lambda group: _position(cell(group)), reverse=not is_ascending)
    return sorted(ordered, key=lambda group: _position(cell(group))[0])


def _position(cell: float | str | None) -> tuple[int, float | str]:
    """Numbers, then text, then what is missing."""
    return (2, 0) if cell is None else (isinstance(cell, str), cell)
