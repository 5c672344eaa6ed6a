"""Waking the open event streams when their runs have news."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from trainprobe_server.store.database import Database
from trainprobe_server.store.models import Run

_POLL_SECONDS = 0.2
# A reader this far behind goes back to the database, and holds no more memory.
_MOST_FRESH = 50


@dataclass(eq=False)
class Watch:
    """One stream's place in one run."""

    cursor: int
    news: asyncio.Event = field(default_factory=asyncio.Event)
    #: The next events, as (cursor, JSON), where a writer in this process has handed them over.
    fresh: list[tuple[int, str]] = field(default_factory=list)
    #: Whether the database holds events that are not among those.
    behind: bool = True

    @property
    def end(self) -> int:
        return self.fresh[-1][0] if self.fresh else self.cursor


class Hub:
    """A write in this process wakes its run's streams at once.

    Writes through another replica are found by one query for all streams, a few times a second.
    """

    def __init__(self, database: Database) -> None:
        self.closing = False
        self._database = database
        self._loop: asyncio.AbstractEventLoop | None = None
        self._watches: dict[str, set[Watch]] = {}

    def announce(self, run_id: str) -> None:
        """Call this from any thread, after the commit."""
        if self._loop and run_id in self._watches:
            self._loop.call_soon_threadsafe(self._wake, run_id)

    def hand_over(self, run_id: str, cursor: int, events: Sequence[BaseModel]) -> None:
        """Like `announce`, for committed events that end at `cursor`. It spares streams a read."""
        if self._loop and events and run_id in self._watches:
            first = cursor - len(events) + 1
            fresh = [(at, event.model_dump_json()) for at, event in enumerate(events, first)]
            self._loop.call_soon_threadsafe(self._offer, run_id, fresh)

    def close(self) -> None:
        """End the streams, which would otherwise hold up the server's shutdown."""
        self.closing = True
        for run_id in list(self._watches):
            self.announce(run_id)

    @contextlib.contextmanager
    def watch(self, run_id: str, cursor: int) -> Iterator[Watch]:
        watch = Watch(cursor)
        self._watches.setdefault(run_id, set()).add(watch)
        try:
            yield watch
        finally:
            self._watches[run_id].remove(watch)
            if not self._watches[run_id]:
                del self._watches[run_id]

    async def poll(self) -> None:
        self._loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if watched := list(self._watches):
                with contextlib.suppress(SQLAlchemyError):  # streams wait out an outage
                    cursors = await run_in_threadpool(self._cursors, watched)
                    for run_id in watched:
                        self._wake(run_id, cursors.get(run_id))

    def _offer(self, run_id: str, fresh: list[tuple[int, str]]) -> None:
        for watch in self._watches.get(run_id, ()):
            if watch.end == fresh[0][0] - 1 and len(watch.fresh) < _MOST_FRESH:
                watch.fresh += fresh
                watch.news.set()
        self._wake(run_id, fresh[-1][0])

    def _wake(self, run_id: str, latest: int | None = None) -> None:
        for watch in self._watches.get(run_id, ()):
            if latest is None or latest > watch.end:
                watch.behind = True
                watch.news.set()

    def _cursors(self, run_ids: list[str]) -> dict[str, int]:
        with self._database.read() as session:
            found = session.execute(select(Run.id, Run.cursor).where(Run.id.in_(run_ids)))
            return dict(found.all())
