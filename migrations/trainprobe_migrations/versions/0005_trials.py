"""The trials of studies."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "trials",
        sa.Column("study_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Text()),
        sa.Column("record", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("reported", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("study_id", "number", name="pk_trials"),
        sa.ForeignKeyConstraint(
            ["study_id"], ["runs.id"], "fk_trials_study_id", ondelete="CASCADE"
        ),
        sa.Index("ix_trials_run_id", "run_id"),
    )
