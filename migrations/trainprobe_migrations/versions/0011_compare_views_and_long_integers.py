"""A saved view names its page, and an integer param that a float would round keeps its digits."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_runs = sa.table("runs", sa.column("id"), sa.column("params", sa.JSON()))
_params = sa.table("params", *map(sa.column, ("run_id", "name", "number", "text")))


def upgrade() -> None:
    op.add_column("views", sa.Column("page", sa.Text(), nullable=False, server_default="runs"))
    connection = op.get_bind()
    rounded = _params.c.text.is_(None) & (sa.func.abs(_params.c.number) >= 2.0**53)
    affected = sa.select(_runs).where(_runs.c.id.in_(sa.select(_params.c.run_id).where(rounded)))
    for run_id, settings in connection.execute(affected).all():
        for name, value in _long_integers(settings, ""):
            own = _params.update().where(_params.c.run_id == run_id, _params.c.name == name)
            connection.execute(own.values(text=str(value)))


def _long_integers(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, int]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _long_integers(value, f"{prefix}{name}.")
        elif isinstance(value, int) and abs(value) >= 2**53:
            yield prefix + name, value
