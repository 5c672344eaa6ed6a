"""Record the points that a resume from an earlier step abandoned."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column(
        "attempts", sa.Column("restarts", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("attempts", sa.Column("purge_step", sa.Double()))
    for name in ("stretches", "abandoned"):
        op.add_column("series", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))
