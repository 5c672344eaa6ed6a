"""Connections, transactions and the clock, on SQLite and on PostgreSQL."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from pydantic_core import from_json
from sqlalchemy import URL, Connection, Engine, Float, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from trainprobe_server.errors import StartupError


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
            self._turn = threading.Lock()
        else:
            self.engine = _postgresql(self.url)
            self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._turn = nullcontext()

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Sees one instant throughout."""
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def free_space(self) -> None:
        """Give deleted pages back to the file system. PostgreSQL's autovacuum reuses its own."""
        if self.is_sqlite:
            with self._turn, closing(self.engine.raw_connection()) as connection:
                script = "PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)"
                connection.cursor().executescript(script)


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
        url, json_deserializer=from_json, connect_args={"timeout": 30}, pool_size=8, max_overflow=64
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
