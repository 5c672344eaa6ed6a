"""Bringing a database to this version's schema."""

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

import trainprobe_migrations as migrations
from trainprobe_server.errors import StartupError
from trainprobe_server.store.database import Database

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
                migrations.upgrade(connection)
    except DBAPIError as error:
        reason = str(error.orig).splitlines()[0]
        raise StartupError(f"The database {database.url} cannot be used: {reason}") from None
