"""Runs that MLflow's client reports, and runs that were imported."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("heard_at", sa.Double()))
    op.add_column("attempts", sa.Column("bookmark", sa.JSON(none_as_null=True)))
    op.create_table(
        "experiments",
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_experiments"),
    )
    op.create_table(
        "recent_writes",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_recent_writes"),
    )
