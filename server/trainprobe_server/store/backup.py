"""Backup and restore. A backup is a zip of a manifest, the tables as JSON lines, and the files.

It restores into SQLite or PostgreSQL, and into any later version: the schema is built at the
backup's revision, then filled, then migrated.
"""

import base64
import itertools
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    JSON,
    Connection,
    LargeBinary,
    MetaData,
    Table,
    func,
    insert,
    inspect,
    select,
    update,
)

import trainprobe_migrations as migrations
from trainprobe import __version__
from trainprobe_common.files import atomic_write
from trainprobe_server.errors import StartupError
from trainprobe_server.store.db.database import Database, Now
from trainprobe_server.store.files.file_store import FileStore
from trainprobe_server.store.models import Piece

_MANIFEST = "manifest.json"
_ROWS_AT_A_TIME = {"bundles": 1, "pending": 10, "placements": 10, "files": 10}
_IN_USE = select(Piece.name).where(Piece.discard_at.is_(None))
_MAX_HOLD_SECONDS = 24 * 3600


def backup(database: Database, file: Path, store: FileStore | None = None) -> dict[str, int]:
    """Write a snapshot of a database, which may be in use, and with `store` its files too.

    Returns the number of rows in each table.
    """
    if file.exists():
        raise StartupError(f"{file} exists already. Name a new file.")
    with _holding_pieces(database), database.read() as session, atomic_write(file, 0o600) as draft:
        connection = session.connection()
        if (revision := migrations.current_revision(connection)) is None:
            raise StartupError(f"{database.url} holds no trainprobe data. Check TRAINPROBE_HOME.")
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            counts = {
                table.name: _dump(connection, table, archive) for table in _tables(connection)
            }
            if store and Piece.__tablename__ in counts:
                _dump_pieces(connection, store, archive)
            manifest = {"trainprobe": __version__, "schema": revision, "rows": counts}
            archive.writestr(_MANIFEST, json.dumps(manifest))
    return counts


def restore(database: Database, file: Path, store: FileStore | None = None) -> dict[str, int]:
    """Restore into an empty database in one transaction. Return each table's number of rows."""
    try:
        with zipfile.ZipFile(file) as archive, database.engine.begin() as connection:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["schema"] not in migrations.REVISIONS:
                raise StartupError(
                    f"{file} is from trainprobe {manifest['trainprobe']}. Upgrade first."
                )
            if inspect(connection).get_table_names():
                raise StartupError(
                    f"{database.url} is not empty, and nothing is ever restored over data. "
                    "Point TRAINPROBE_HOME or TRAINPROBE_DATABASE_URL at a new place."
                )
            migrations.upgrade(connection, manifest["schema"])
            for table in _tables(connection):
                _load(connection, table, archive)
            migrations.upgrade(connection)
            if store:
                _load_pieces(connection, store, archive)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError) as error:
        raise StartupError(
            f"{file} is damaged, or not a backup: {error}. Nothing changed."
        ) from None
    return dict(manifest["rows"])


@contextmanager
def _holding_pieces(database: Database) -> Iterator[None]:
    """Keep pieces from being deleted, since a checkpoint may be replaced during the backup."""

    def hold(seconds: float) -> None:
        with database.engine.begin() as connection:
            if inspect(connection).has_table(Piece.__tablename__):
                connection.execute(update(Piece).values(held_until=Now() + seconds))

    hold(_MAX_HOLD_SECONDS)
    try:
        yield
    finally:
        hold(0)


def _dump_pieces(connection: Connection, store: FileStore, archive: zipfile.ZipFile) -> None:
    for name in connection.scalars(_IN_USE).all():
        archive.writestr(f"files/{name}", store.read(name), zipfile.ZIP_STORED)


def _load_pieces(connection: Connection, store: FileStore, archive: zipfile.ZipFile) -> None:
    connection.execute(update(Piece).values(held_until=0))
    connection.execute(update(Piece).where(Piece.discard_at.is_not(None)).values(is_stored=False))
    packed = set(archive.namelist())
    for name in connection.scalars(_IN_USE).all():
        if f"files/{name}" in packed and "/" not in name:
            store.write(name, archive.read(f"files/{name}"))


def _tables(connection: Connection) -> list[Table]:
    metadata = MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def _dump(connection: Connection, table: Table, archive: zipfile.ZipFile) -> int:
    # A token must come before the sessions that came from it.
    order = [table.c.parent_id.is_not(None)] if "parent_id" in table.c else []
    query = (
        select(table)
        .order_by(*order)
        .execution_options(yield_per=_ROWS_AT_A_TIME.get(table.name, 500))
    )
    count = 0
    with archive.open(f"{table.name}.jsonl", "w", force_zip64=True) as lines:
        for row in connection.execute(query).mappings():
            line = json.dumps(dict(row), default=lambda data: base64.b64encode(data).decode())
            lines.write(f"{line}\n".encode())
            count += 1
    return count


def _load(connection: Connection, table: Table, archive: zipfile.ZipFile) -> None:
    binary = [column.name for column in table.c if isinstance(column.type, LargeBinary)]
    for column in table.c:
        if isinstance(column.type, JSON):
            column.type.none_as_null = True

    def decoded(line: bytes) -> dict[str, Any]:
        row = dict(json.loads(line))
        return row | {name: base64.b64decode(row[name]) for name in binary}

    with archive.open(f"{table.name}.jsonl") as lines:
        rows = map(decoded, lines)
        while batch := list(itertools.islice(rows, _ROWS_AT_A_TIME.get(table.name, 500))):
            connection.execute(insert(table), batch)
    serial = table.autoincrement_column
    if connection.dialect.name == "postgresql" and serial is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(
            select(func.setval(sequence, func.coalesce(func.max(serial), 0) + 1, False))
        )
