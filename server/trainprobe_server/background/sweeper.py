"""Periodic upkeep: expiring leases, reserving disk space, and deleting leftovers."""

import logging
import threading
import time
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from trainprobe_server.services import Services
from trainprobe_server.store.files import pieces
from trainprobe_server.store.queue import helpers
from trainprobe_server.store.runs import leases, metrics
from trainprobe_server.store.tracking.retries import forget_old_writes

log = logging.getLogger(__name__)
_DISCARD_SECONDS = 60


def sweep(services: Services, stopping: threading.Event) -> None:
    """Expire overdue leases and refresh metric summaries, until `stopping` is set."""
    settings = services.settings
    max_gap = settings.sweep_seconds + settings.lease_seconds / 2
    # By the wall clock, which keeps running while a laptop sleeps.
    last_success: float | None = None
    while not stopping.is_set():
        with services.database.exclusive():
            services.database.space.keep_reserve()
        try:
            with services.database.write() as session:
                session.connection()  # waiting for the database is part of the gap
                if last_success is None or time.time() - last_success > max_gap:
                    leases.extend_all(session, settings)
                expired = leases.expire_overdue(session, settings)
                metrics.refresh_silent(session)
            last_success = time.time()
            for run_id in expired:
                log.warning("Run %s lost its lease", run_id, extra={"run": run_id})
                services.changed(run_id, may_be_queued=True)
        except SQLAlchemyError as error:
            if last_success is not None:
                log.warning("The database failed: %s", str(error).splitlines()[0])
            last_success = None
        stopping.wait(settings.sweep_seconds)


def discard(services: Services, stopping: threading.Event) -> None:
    """Delete unused pieces and old records. This has its own thread, since storage can be slow."""
    while not stopping.wait(_DISCARD_SECONDS):
        with suppress(SQLAlchemyError):  # `sweep` logs a database failure
            pieces.discard_due(services.database, services.files)
            with services.database.write() as session:
                forget_old_writes(session)
                helpers.delete_ended(session)
