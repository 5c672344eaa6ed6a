"""The long-lived objects that all requests share."""

import threading
from typing import Annotated

from fastapi import Depends, Request

from trainprobe_server.broadcaster import Broadcaster
from trainprobe_server.notifier import Notifier
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.db.database import Database
from trainprobe_server.store.files.file_store import FileStore
from trainprobe_server.throttle import Throttle


class Services:
    def __init__(self, settings: ServerSettings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.files = FileStore(settings.files)
        self.sign_ins = Throttle()
        self.broadcaster = Broadcaster(database)
        self.notifier = Notifier(database, settings)
        #: Wakes the study scheduler.
        self.run_changed = threading.Event()

    def changed(self, run_id: str, *, may_be_queued: bool = False) -> None:
        """Call this after committing a change to a run, with `may_be_queued` if it needs a slot."""
        self.broadcaster.wake(run_id)
        self.run_changed.set()
        if may_be_queued:
            self.notifier.notify()


async def _of_request(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


ServicesDep = Annotated[Services, Depends(_of_request)]
