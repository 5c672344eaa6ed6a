"""Logged media: files that have a key, and histograms."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("files", sa.Column("key", sa.Text()))
    op.add_column("files", sa.Column("caption", sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "histograms",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("step", sa.Double(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("edges", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_histograms"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_histograms_run_id", ondelete="CASCADE"
        ),
        sa.Index("ix_histograms_run_id_key_step", "run_id", "key", "step"),
    )
