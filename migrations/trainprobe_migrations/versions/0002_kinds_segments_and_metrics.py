"""Format 2: a run's kind and parent, when segments ran, pending points, and the runs table.

Columns are only added and renamed: SQLite would otherwise rebuild `runs`, and dropping the old
table would cascade to everything in it.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_CURSOR = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_JSON = sa.JSON(none_as_null=True)
_STAGE = re.compile(r"(system|monitor(?: \d+)?)/")


def upgrade() -> None:
    _change_tables()
    _add_tables()
    op.execute("UPDATE runs SET kind = 'tracked' WHERE external AND probe_kind = 'track'")
    op.execute(
        "UPDATE attempts SET failure = (SELECT failure FROM runs WHERE id = attempts.run_id "
        "AND external AND attempt = attempts.number)"
    )
    connection = op.get_bind()
    for run_id in connection.scalars(sa.text("SELECT id FROM runs WHERE external")).all():
        _summarise(connection, run_id)
    for run_id in connection.scalars(sa.text("SELECT id FROM runs")).all():
        _list_params(connection, run_id)


def _change_tables() -> None:
    for table, old, new in (
        ("runs", "kind", "probe_kind"),
        ("runs", "tracked", "external"),
        ("slots", "rung", "notified"),
    ):
        op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")
    added: list[tuple[str, str, Any, Any]] = [
        ("runs", "kind", sa.Text(), "probe"),
        ("runs", "parent", sa.Text(), None),
        ("runs", "cancelled_at", sa.Double(), None),
        ("runs", "findings", sa.JSON(), "[]"),
        ("runs", "pending_cells", sa.Integer(), "0"),
        ("runs", "summarised_cursor", _CURSOR, "0"),
        ("runs", "summarised_at", sa.Double(), "0"),
        ("attempts", "granted_to", sa.Text(), None),
        ("attempts", "clock_offset", sa.Double(), "0"),
        ("attempts", "active_at", sa.Double(), None),
        ("attempts", "failure", _JSON, None),
        ("attempts", "resumed", sa.Boolean(), sa.false()),
        ("attempts", "first_step", sa.Double(), None),
        ("attempts", "job", sa.Text(), None),
        ("attempts", "leader", sa.Integer(), None),
        ("series", "stage", sa.Text(), ""),
        ("series", "least_step", sa.Double(), None),
        ("series", "greatest_step", sa.Double(), None),
        ("series", "step_offset", sa.Double(), None),
    ]
    for table, name, kind, default in added:
        op.add_column(
            table, sa.Column(name, kind, nullable=default is None, server_default=default)
        )
    op.create_index("ix_runs_parent", "runs", ["parent"])
    op.create_index("ix_attempts_job", "attempts", ["job"])
    if op.get_bind().dialect.name != "sqlite":
        for table in ("runs", "events"):
            op.alter_column(table, "cursor", type_=sa.BigInteger())


def _add_tables() -> None:
    def part_of_run(table: str, key: sa.Column[Any], *columns: sa.Column[Any]) -> None:
        op.create_table(
            table,
            sa.Column("run_id", sa.Text(), nullable=False),
            key,
            *columns,
            sa.ForeignKeyConstraint(
                ["run_id"], ["runs.id"], name=f"fk_{table}_run_id", ondelete="CASCADE"
            ),
            sa.PrimaryKeyConstraint("run_id", key.name, name=f"pk_{table}"),
        )

    for table in ("pending", "placements"):
        part_of_run(
            table,
            sa.Column("cursor", _CURSOR, nullable=False),
            sa.Column("data", sa.LargeBinary(), nullable=False),
        )
    part_of_run(
        "metrics",
        sa.Column("name", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Double()) for name in ("first", "least", "greatest", "last", "step")),
        sa.Column("logged_at", sa.Double(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("diverged_step", sa.Double()),
        sa.Column("diverged_to", sa.Text()),
    )
    part_of_run(
        "params",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.Double()),
        sa.Column("text", sa.Text()),
    )
    for table in ("metrics", "params"):
        op.create_index(f"ix_{table}_name", table, ["name"])
    op.create_table(
        "views",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("query", sa.Text(), nullable=False),
        sa.Column("owner_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["owner_id"], ["users.id"], name="fk_views_owner_id"),
        sa.PrimaryKeyConstraint("id", name="pk_views"),
        sa.UniqueConstraint("project", "name", name="uq_views_project_name"),
    )
    op.create_table(
        "deleted_runs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=False),
        sa.Column("successor", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_deleted_runs"),
    )


def _summarise(connection: sa.Connection, run_id: str) -> None:
    """Each series' range of steps, and each metric's summary, from the chunks' outlines."""
    found = sa.text(
        "SELECT s.id, s.name, s.attempt, r.kind FROM series s JOIN runs r ON r.id = s.run_id "
        "WHERE s.run_id = :run ORDER BY s.attempt"
    )
    note = sa.text(
        "UPDATE series SET stage = :stage, least_step = :low, greatest_step = :high WHERE id = :id"
    )
    metrics: dict[str, dict[str, Any]] = {}
    for series_id, name, attempt, kind in connection.execute(found, {"run": run_id}).all():
        rows = list(_outline_rows(connection, series_id))
        steps, values = (
            [row[column] for row in rows if math.isfinite(row.get(column, math.nan))]
            for column in ("step", "value")
        )
        stage = match[1] if kind == "tracked" and (match := _STAGE.match(name)) else ""
        span = {"low": min(steps, default=None), "high": max(steps, default=None)}
        connection.execute(note, {"id": series_id, "stage": stage} | span)
        if kind == "tracked" and not stage and rows and {"step", "value"} <= rows[-1].keys():
            earlier = metrics.get(name, {})
            seen = [earlier[key] for key in ("first", "least", "greatest") if key in earlier]
            seen = [value for value in (*seen, *values) if value is not None]
            last = {key: value for key, value in rows[-1].items() if math.isfinite(value)}
            metrics[name] = {
                "run_id": run_id,
                "name": name,
                "first": seen[0] if seen else None,
                "least": min(seen, default=None),
                "greatest": max(seen, default=None),
                "last": last.get("value"),
                "step": last.get("step"),
                "logged_at": last.get("time", 0),
                "attempt": attempt,
            }
    if records := list(metrics.values()):
        connection.execute(sa.table("metrics", *map(sa.column, records[0])).insert(), records)


def _outline_rows(connection: sa.Connection, series_id: int) -> Iterator[dict[str, float]]:
    query = sa.text("SELECT outline FROM chunks WHERE series_id = :id ORDER BY number")
    for outline in connection.scalars(query, {"id": series_id}):
        header, _, doubles = bytes(outline).partition(b"\n")
        if names := json.loads(header)["numbers"]:
            for row in np.frombuffer(doubles, "<f8").reshape(len(names), -1).T.tolist():
                yield dict(zip(names, row, strict=True))


def _list_params(connection: sa.Connection, run_id: str) -> None:
    query = sa.text("SELECT params FROM runs WHERE id = :run").columns(params=sa.JSON())
    records = []
    for name, value in dict(_leaves(connection.scalar(query, {"run": run_id}))).items():
        number = math.nan
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            number = math.nan if isinstance(value, bool) else float(value)
        as_json = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        cells = {
            "number": number if math.isfinite(number) else None,
            "text": value if isinstance(value, str) else None if math.isfinite(number) else as_json,
        }
        records += [{"run_id": run_id, "name": name} | cells] if len(name) <= 300 else []
    if records:
        connection.execute(sa.table("params", *map(sa.column, records[0])).insert(), records)


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
