"""Connections, transactions and the clock, on SQLite and on PostgreSQL."""

import math
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pydantic_core import from_json
from sqlalchemy import URL, Connection, Engine, Float, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from trainprobe_server.errors import StartupError
from trainprobe_server.store.db.space import DiskSpace, is_disk_full

_PAGES_AT_A_TIME = 250
_BUSY_SECONDS = 30


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, on which all replicas agree."""

    type = Float()
    inherit_cache = True


@compiles(Now, "sqlite")
def _now_on_sqlite(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _now_on_postgresql(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS double precision)"


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._write_lock: AbstractContextManager[Any]
        if self.is_sqlite:
            self.engine = _sqlite_engine(self.url)
            self._reader = self.engine.execution_options(read_only=True)
            # SQLite makes a second writer sleep and retry. With a lock, it continues at once.
            self._write_lock = threading.RLock()
        else:
            self.engine = _postgresql_engine(self.url)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._write_lock = nullcontext()
        self.space = DiskSpace(Path(str(self.url.database)) if self.is_sqlite else None)
        event.listen(
            self.engine, "handle_error", lambda e: self.space.note_error(e.original_exception)
        )

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Open a read session, which sees one snapshot of the database throughout."""
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Open a session in a transaction, which commits if the block raises no error."""
        with (
            self._write_lock,
            Session(self.engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    def exclusive(self) -> AbstractContextManager[Any]:
        """Return the lock that keeps this process's other SQLite writers out."""
        return self._write_lock

    def truncate_wal(self) -> None:
        """Checkpoint and truncate SQLite's write-ahead log, unless a reader still needs it."""
        self._run_pragma("PRAGMA wal_checkpoint(TRUNCATE)")

    def free_space(self, min_pages: int = 1) -> None:
        """Return SQLite's unused pages to the file system. PostgreSQL needs no such step."""
        unused = math.inf
        # A few pages at a time, since moving them takes space in the write-ahead log.
        while (
            self.is_sqlite
            and min_pages <= (left := self._run_pragma("PRAGMA freelist_count")) < unused
        ):
            unused = left
            self._run_pragma(f"PRAGMA incremental_vacuum({_PAGES_AT_A_TIME})", script=True)
            self.truncate_wal()

    def _run_pragma(self, pragma: str, *, script: bool = False) -> int:
        """Run a pragma outside any transaction. One with many steps needs `script` to finish."""
        with self._write_lock, closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("PRAGMA busy_timeout=0")
            try:
                (cursor.executescript if script else cursor.execute)(pragma)
                return int((cursor.fetchone() or [0])[0])
            except sqlite3.OperationalError as error:
                if not is_disk_full(error) and error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return 0  # housekeeping can wait
            finally:
                cursor.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database:
        return url
    raise StartupError(
        "TRAINPROBE_DATABASE_URL must look like postgresql://user:password@host/name "
        "or sqlite:////path/to/file.db."
    )


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        json_deserializer=from_json,
        connect_args={"timeout": _BUSY_SECONDS},
        pool_size=8,
        max_overflow=64,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # transactions begin below, not in the driver
        pragmas = ("auto_vacuum=INCREMENTAL", "journal_mode=WAL", "synchronous=NORMAL")
        for pragma in (*pragmas, "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A transaction that starts as a reader fails on meeting another writer, instead of waiting.
        read_only = connection.get_execution_options().get("read_only")
        connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")

    return engine


def _postgresql_engine(url: URL) -> Engine:
    try:
        return create_engine(
            url,
            json_deserializer=from_json,
            connect_args={"connect_timeout": 3},
            pool_pre_ping=True,
            pool_size=20,
            max_overflow=0,  # overflow connections would be opened and closed repeatedly
        )
    except ImportError:
        raise StartupError(
            'PostgreSQL needs the `postgres` extra: pip install ".[postgres]" in the checkout.'
        ) from None
