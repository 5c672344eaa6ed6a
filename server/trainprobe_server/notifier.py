"""Notifying idle slots of queued runs. A thread does it, so no request waits for the broker."""

import logging
import threading

from trainprobe_common import broker
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.db.database import Database
from trainprobe_server.store.queue import slots

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, database: Database, settings: ServerSettings) -> None:
        self._database, self._settings = database, settings
        self._pending = threading.Event()
        self._closed = False

    def notify(self) -> None:
        self._pending.set()

    def close(self) -> None:
        self._closed = True
        self._pending.set()

    def serve(self) -> None:
        celery = broker.make_celery(self._settings.broker)
        broker.prepare(celery)
        while self._pending.wait() and not self._closed:
            self._pending.clear()
            try:
                with self._database.write() as session:
                    keys = slots.mark_notified(session)
                for key in keys:
                    broker.notify(celery, key)
            except Exception as error:  # a lost notification only delays a run
                log.warning("Could not notify the workers, which will poll instead: %s", error)
        celery.close()
