"""Launched runs, their files, and alerts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("command", sa.JSON(none_as_null=True)))
    op.add_column("runs", _required("slots", sa.Integer(), server_default="1"))
    op.add_column("attempts", _required("other_slot_keys", sa.JSON(), server_default="[]"))
    op.add_column("slots", _required("probes_only", sa.Boolean(), server_default=sa.false()))
    op.create_table(
        "files",
        _required("id", sa.Integer()),
        _required("run_id", sa.Text()),
        _required("path", sa.Text()),
        _required("size", sa.BigInteger()),
        sa.Column("step", sa.Double()),
        _required("pieces", sa.JSON()),
        _required("saved_at", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_files"),
        _refers("files", "run_id", "runs", ondelete="CASCADE"),
        sa.Index("ix_files_run_id_path", "run_id", "path"),
    )
    op.create_table(
        "pieces",
        _required("name", sa.Text()),
        _required("run_id", sa.Text()),
        _required("owner_id", sa.Integer()),
        _required("digest", sa.Text()),
        _required("size", sa.Integer()),
        _required("is_stored", sa.Boolean()),
        sa.Column("discard_at", sa.Double()),
        _required("held_until", sa.Double()),
        sa.PrimaryKeyConstraint("name", name="pk_pieces"),
        _refers("pieces", "owner_id", "users"),
        sa.Index("ix_pieces_run_id_digest", "run_id", "digest"),
        sa.Index("ix_pieces_owner_id", "owner_id"),
        sa.Index("ix_pieces_discard_at", "discard_at"),
    )
    op.create_table(
        "destinations",
        _required("id", sa.Integer()),
        sa.Column("user_id", sa.Integer()),
        _required("label", sa.Text()),
        _required("url", sa.Text()),
        _required("events", sa.JSON()),
        _required("busy_until", sa.Double()),
        _required("failures", sa.Integer()),
        sa.Column("problem", sa.Text()),
        sa.Column("delivered_at", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_destinations"),
        _refers("destinations", "user_id", "users"),
    )
    op.create_table(
        "alerts",
        _required("id", sa.Integer()),
        _required("destination_id", sa.Integer()),
        sa.Column("run_id", sa.Text()),
        _required("title", sa.Text()),
        _required("body", sa.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_alerts"),
        _refers("alerts", "destination_id", "destinations", ondelete="CASCADE"),
        sa.Index("ix_alerts_destination_id", "destination_id"),
    )


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _refers(table: str, column: str, other: str, **options: Any) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{other}.id"], f"fk_{table}_{column}", **options)
