"""Ringing idle slots, from a thread, so that no request ever waits for the broker."""

import logging
import threading

from trainprobe_server.settings import ServerSettings
from trainprobe_server.store import slots
from trainprobe_server.store.database import Database
from trainprobe_worker import broker

log = logging.getLogger(__name__)


class Doorbell:
    def __init__(self, database: Database, settings: ServerSettings) -> None:
        self._database, self._settings = database, settings
        self._pressed = threading.Event()
        self._closed = False

    def press(self) -> None:
        self._pressed.set()

    def close(self) -> None:
        self._closed = True
        self._pressed.set()

    def serve(self) -> None:
        celery = broker.make_celery(self._settings.broker)
        broker.prepare(celery)
        while self._pressed.wait() and not self._closed:
            self._pressed.clear()
            try:
                with self._database.write() as session:
                    keys = slots.mark_rung(session)
                for key in keys:
                    broker.ring(celery, key)
            except Exception as error:  # a lost ring only delays a run
                log.warning("Could not ring the workers, which will look for themselves: %s", error)
        celery.close()
