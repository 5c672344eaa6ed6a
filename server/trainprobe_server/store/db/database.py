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
from trainprobe_server.store.db.space import Space, is_disk_full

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
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._turn: AbstractContextManager[Any]
        if self.is_sqlite:
            self.engine = _sqlite(self.url)
            self._reader = self.engine.execution_options(read_only=True)
            # SQLite makes a second writer sleep and retry; a lock hands over at once.
            self._turn = threading.RLock()
        else:
            self.engine = _postgresql(self.url)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._turn = nullcontext()
        self.space = Space(Path(str(self.url.database)) if self.is_sqlite else None)
        event.listen(
            self.engine, "handle_error", lambda e: self.space.note_error(e.original_exception)
        )

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Sees one instant throughout."""
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def alone(self) -> AbstractContextManager[Any]:
        """On SQLite, keeps this process's other writers out for several transactions."""
        return self._turn

    def empty_log(self) -> None:
        """Write SQLite's log back, unless a reader still needs it, and give its room up."""
        self._maintain("PRAGMA wal_checkpoint(TRUNCATE)")

    def free_space(self, least_pages: int = 1) -> None:
        """Give unused pages back to the file system. PostgreSQL's autovacuum reuses its own."""
        unused = math.inf
        # A few at a time, since moving pages takes room in the log.
        while (
            self.is_sqlite
            and least_pages <= (left := self._maintain("PRAGMA freelist_count")) < unused
        ):
            unused = left
            self._maintain(f"PRAGMA incremental_vacuum({_PAGES_AT_A_TIME})", script=True)
            self.empty_log()

    def _maintain(self, pragma: str, *, script: bool = False) -> int:
        """Outside any transaction. Only a `script` runs a pragma of many steps to its end."""
        with self._turn, closing(self.engine.raw_connection()) as connection:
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


def _parse(text: str) -> URL:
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


def _sqlite(url: URL) -> Engine:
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
        # A writer that began as a reader would fail, not wait, on meeting another writer.
        read_only = connection.get_execution_options().get("read_only")
        connection.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")

    return engine


def _postgresql(url: URL) -> Engine:
    try:
        return create_engine(
            url,
            json_deserializer=from_json,
            connect_args={"connect_timeout": 3},
            pool_pre_ping=True,
            pool_size=20,
            max_overflow=0,  # an overflow's connections are opened and closed over and over
        )
    except ImportError:
        raise StartupError(
            'PostgreSQL needs the `postgres` extra: pip install ".[postgres]" in the checkout.'
        ) from None
