import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from trainprobe_server.errors import StartupError
from trainprobe_server.store.db import schema
from trainprobe_server.store.models import Base


def test_the_migrations_build_what_the_models_describe(api):
    with api.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_newer_database_is_refused(api):
    with api.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match="schema 9999, from a newer trainprobe"):
        schema.migrate(api.database)
