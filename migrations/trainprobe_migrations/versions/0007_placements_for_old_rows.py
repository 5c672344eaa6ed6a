"""Turn the events in which format 1 pointed to rows in the chunks into placements."""

import json

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# A stream reads all the rows of a placement at once.
_NEXT = sa.text(
    "SELECT cursor, payload FROM events WHERE run_id = :run AND type = 'rows' AND cursor > :after "
    "ORDER BY cursor LIMIT 100"
)
_PLACE = sa.text("INSERT INTO placements (run_id, cursor, data) VALUES (:run, :cursor, :data)")
_SET_STAGE = sa.text("UPDATE series SET stage = :stage WHERE id = :id")
_HEADER = b'{"numbers": ["cursor", "series", "start", "count"], "text": {}}\n'


def upgrade() -> None:
    connection = op.get_bind()
    runs = sa.text("SELECT DISTINCT run_id FROM events WHERE type = 'rows'")
    for run_id in connection.scalars(runs).all():
        _place_rows(connection, run_id)
    op.execute("DELETE FROM events WHERE type = 'rows'")


def _place_rows(connection: sa.Connection, run_id: str) -> None:
    cursor, stages = 0, {}
    while events := connection.execute(_NEXT, {"run": run_id, "after": cursor}).all():
        table = []
        for cursor, payload in events:
            pointer = json.loads(payload)
            start, stop = pointer["span"]
            table.append((cursor, pointer["id"], start, stop - start))
            if pointer["stage"]:
                stages[pointer["id"]] = pointer["stage"]
        data = _HEADER + np.array(table, "<f8").T.tobytes()
        connection.execute(_PLACE, {"run": run_id, "cursor": cursor, "data": data})
    for series_id, stage in stages.items():
        connection.execute(_SET_STAGE, {"id": series_id, "stage": stage})
