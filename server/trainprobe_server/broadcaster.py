"""Waking the open event streams when their runs have new events."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.db.database import Database
from trainprobe_server.store.models import Run
from trainprobe_server.store.series.replay import Message

_POLL_SECONDS = 0.2
# A stream with this many unsent events reads the rest from the database, to bound memory.
_MAX_FRESH = 50


@dataclass(eq=False)
class Subscription:
    """One stream's position in one run's events."""

    cursor: int
    token_id: str
    revoked: bool = False
    news: asyncio.Event = field(default_factory=asyncio.Event)
    #: The next events, as (cursor, JSON), if a writer in this process published them.
    fresh: list[Message] = field(default_factory=list)
    #: Whether the database may have later events than those.
    behind: bool = True

    @property
    def end(self) -> int:
        return self.fresh[-1][0] if self.fresh else self.cursor


class Broadcaster:
    """Wakes a run's streams as soon as this process writes to the run.

    A poll, a few times a second, finds writes by other replicas and tokens that were revoked.
    """

    def __init__(self, database: Database) -> None:
        self.closing = False
        self._database = database
        self._loop: asyncio.AbstractEventLoop | None = None
        self._subscriptions: dict[str, set[Subscription]] = {}

    def wake(self, run_id: str) -> None:
        """Make the run's streams read the database. Call it from any thread, after the commit."""
        if self._loop and run_id in self._subscriptions:
            self._loop.call_soon_threadsafe(self._mark_behind, run_id)

    def publish(self, run_id: str, messages: Callable[[], list[Message]]) -> None:
        """Pass committed events straight to the run's streams, which saves them a read."""
        if self._loop and run_id in self._subscriptions and (fresh := messages()):
            self._loop.call_soon_threadsafe(self._deliver, run_id, fresh)

    def close(self) -> None:
        """End the streams, which would otherwise hold up the server's shutdown."""
        self.closing = True
        for run_id in list(self._subscriptions):
            self.wake(run_id)

    @contextlib.contextmanager
    def subscribe(self, run_id: str, cursor: int, token_id: str) -> Iterator[Subscription]:
        subscription = Subscription(cursor=cursor, token_id=token_id)
        self._subscriptions.setdefault(run_id, set()).add(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions[run_id].remove(subscription)
            if not self._subscriptions[run_id]:
                del self._subscriptions[run_id]

    async def poll(self) -> None:
        self._loop = asyncio.get_running_loop()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            watched = {run_id: list(readers) for run_id, readers in self._subscriptions.items()}
            readers = [reader for of_run in watched.values() for reader in of_run]
            if not readers:
                continue
            with contextlib.suppress(SQLAlchemyError):  # streams wait out an outage
                tokens = {reader.token_id for reader in readers}
                cursors, allowed = await run_in_threadpool(
                    self._read_cursors_and_tokens, list(watched), tokens
                )
                for run_id in watched:
                    self._mark_behind(run_id, cursors.get(run_id))
                for reader in readers:
                    if reader.token_id not in allowed:
                        reader.revoked = True
                        reader.news.set()

    def _deliver(self, run_id: str, fresh: list[Message]) -> None:
        for subscription in self._subscriptions.get(run_id, ()):
            if subscription.end == fresh[0][0] - 1 and len(subscription.fresh) < _MAX_FRESH:
                subscription.fresh += fresh
                subscription.news.set()
        self._mark_behind(run_id, fresh[-1][0])

    def _mark_behind(self, run_id: str, latest: int | None = None) -> None:
        for subscription in self._subscriptions.get(run_id, ()):
            if latest is None or latest > subscription.end:
                subscription.behind = True
                subscription.news.set()

    def _read_cursors_and_tokens(
        self, run_ids: list[str], tokens: set[str]
    ) -> tuple[dict[str, int], set[str]]:
        with self._database.read() as session:
            found = session.execute(select(Run.id, Run.cursor).where(Run.id.in_(run_ids)))
            return dict(found.all()), accounts.readers_among(session, tokens)
