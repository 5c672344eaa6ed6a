"""The database's schema versions, as Alembic migrations."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

_VERSIONS = Path(__file__).parent / "versions"
#: Oldest first. They are read from the file names, so that start-up need not import Alembic.
REVISIONS = sorted(file.name.partition("_")[0] for file in _VERSIONS.glob("[0-9]*.py"))


def current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Upgrade inside the connection's transaction."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "trainprobe_migrations:")
    command.upgrade(settings, revision)
