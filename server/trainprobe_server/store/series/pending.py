"""Points that have just arrived, stored as one record for a batch however many series it has.

Appending to each series' chunk would rewrite hundreds of records for one step. Readers see pending
points as the tail of their series, until `compaction` moves them into chunks.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from sqlalchemy import bindparam, insert, select
from sqlalchemy.orm import Session

from trainprobe_server.store.models import Pending, Run
from trainprobe_server.store.series import blocks
from trainprobe_server.store.series.blocks import Block

#: Extra columns for each row's series id and event number. No user's column name has a NUL.
SERIES, CURSOR = "\0series", "\0cursor"
# Readers decode every pending record, and a small one costs them as much as this many cells.
_MIN_CELLS = 2000

_ADD = insert(Pending)
_AFTER = (
    select(Pending.data)
    .where(Pending.run_id == bindparam("run"), Pending.cursor > bindparam("after"))
    .order_by(Pending.cursor)
)


def add(session: Session, run: Run, arrived: Iterable[Block]) -> None:
    for block in arrived:
        record = {"run_id": run.id, "cursor": int(block[CURSOR][-1]), "data": blocks.pack(block)}
        session.connection().execute(_ADD, record)
        run.pending_cells += max(_MIN_CELLS, blocks.length(block) * len(block))


def load(session: Session, run_id: str, after: int = 0) -> list[Block]:
    """Return the records that hold events after the cursor `after`."""
    found = session.connection().scalars(_AFTER, {"run": run_id, "after": after})
    return [blocks.decode(data) for data in found]


def by_series(records: Iterable[Block]) -> dict[int, Block]:
    """Return each series' rows in order, with their `CURSOR` column, by series id."""
    by_columns: defaultdict[tuple[tuple[str, str], ...], list[Block]] = defaultdict(list)
    for record in records:
        by_columns[tuple(blocks.kinds(record).items())].append(record)
    tails: dict[int, Block] = {}
    for columns, group in by_columns.items():
        for series_id, tail in blocks.split(blocks.join(group, dict(columns)), SERIES).items():
            if other := tails.get(series_id):
                tail = blocks.join([other, tail], blocks.kinds(other) | blocks.kinds(tail))
                tail = blocks.pick(tail, np.argsort(tail[CURSOR], kind="stable"))
            tails[series_id] = tail
    return tails
