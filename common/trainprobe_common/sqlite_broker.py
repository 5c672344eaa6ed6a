"""The broker for a single machine: kombu's SQLAlchemy transport on a separate SQLite file."""

import json
import warnings
from queue import Empty
from typing import Any

from filelock import FileLock
from kombu.transport import sqlalchemy as base
from sqlalchemy import make_url, text

# kombu's models still use a loader strategy that SQLAlchemy 2.1 warns about.
warnings.filterwarnings("ignore", "The ``noload`` loader strategy")

_OLDEST = text(
    "SELECT m.id, m.payload FROM kombu_message m JOIN kombu_queue q ON q.id = m.queue_id "
    "WHERE q.name = :queue ORDER BY m.id LIMIT 1"
)
_DELETE = text("DELETE FROM kombu_message WHERE id = :id")


class Channel(base.Channel):  # type: ignore[misc]
    def _open(self) -> Any:
        with self._lock():
            return super()._open()

    def _get_or_create(self, queue: str) -> Any:
        self.session  # noqa: B018 - opening takes the lock too
        with self._lock():
            return super()._get_or_create(queue)

    def _get(self, queue: str) -> Any:
        """Pop the oldest message.

        kombu's version takes the write lock on every poll, and never deletes delivered rows.
        """
        try:
            message = self.session.execute(_OLDEST, {"queue": queue}).first()
            if message is None or not self.session.execute(_DELETE, {"id": message.id}).rowcount:
                raise Empty
            return json.loads(message.payload)
        finally:
            self.session.commit()

    def _lock(self) -> FileLock:
        """Return the lock that keeps processes from creating the same table or queue at once."""
        path = make_url(self.connection.client.hostname).database
        return FileLock(f"{path}.lock")


class Transport(base.Transport):  # type: ignore[misc]
    Channel = Channel
    polling_interval = 0.05
