"""Each alert backs off separately after a failure."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.drop_column("destinations", "failures")
    op.add_column("alerts", sa.Column("retry_at", sa.Double(), nullable=False, server_default="0"))
    op.add_column("alerts", sa.Column("failed_at", sa.Double()))
    for name in ("failures", "refusals"):
        op.add_column("alerts", sa.Column(name, sa.Integer(), nullable=False, server_default="0"))
