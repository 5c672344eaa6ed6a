"""Migrating a database to this version's schema."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

import trainprobe_migrations as migrations
from trainprobe_common.files import atomic_write
from trainprobe_server.errors import StartupError
from trainprobe_server.store.db.database import Database

_MIGRATION_LOCK = 0x7470


def migrate(database: Database) -> None:
    try:
        with database.engine.begin() as connection:
            if not database.is_sqlite:  # replicas may start together
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            found = migrations.current_revision(connection)
            if found is not None and found not in migrations.REVISIONS:
                raise StartupError(
                    f"The database has schema {found}, from a newer trainprobe; this one knows up "
                    f"to {migrations.REVISIONS[-1]}. Upgrade trainprobe. Nothing was changed."
                )
            if found != migrations.REVISIONS[-1]:
                if found and database.is_sqlite:
                    _copy_aside(database, found)
                migrations.upgrade(connection)
    except (DBAPIError, sqlite3.Error) as error:
        reason = str(getattr(error, "orig", error)).splitlines()[0]
        raise StartupError(f"The database {database.url} cannot be upgraded: {reason}") from None


def _copy_aside(database: Database, revision: str) -> None:
    """Copy the SQLite file before an upgrade, so that the older version can still open it."""
    file = database.url.database
    with (
        atomic_write(Path(f"{file}.{revision}.bak"), 0o600) as draft,
        closing(sqlite3.connect(f"{file}")) as source,
        closing(sqlite3.connect(draft)) as copy,
    ):
        source.backup(copy)
