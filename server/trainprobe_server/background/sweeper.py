"""What is done by the clock: expiring leases, keeping disk room, and discarding leftovers."""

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
    settings = services.settings
    longest_gap = settings.sweep_seconds + settings.lease_seconds / 2
    # The wall clock, because it goes on while a laptop sleeps.
    last_success: float | None = None
    while not stopping.is_set():
        with services.database.alone():
            services.database.space.keep_reserve()
        try:
            with services.database.write() as session:
                session.connection()  # waiting for the database is part of the gap
                if last_success is None or time.time() - last_success > longest_gap:
                    leases.extend_all(session, settings)
                expired = leases.expire_overdue(session, settings)
                metrics.refresh_silent(session)
            last_success = time.time()
            for run_id in expired:
                log.warning("Run %s lost its lease", run_id, extra={"run": run_id})
                services.changed(run_id, may_wait=True)
        except SQLAlchemyError as error:
            if last_success is not None:
                log.warning("The database failed: %s", str(error).splitlines()[0])
            last_success = None
        stopping.wait(settings.sweep_seconds)


def discard(services: Services, stopping: threading.Event) -> None:
    """In a thread of its own, since slow storage must not hold up the leases."""
    while not stopping.wait(_DISCARD_SECONDS):
        with suppress(SQLAlchemyError):  # `sweep` reports it
            pieces.discard_due(services.database, services.files)
            with services.database.write() as session:
                forget_old_writes(session)
                helpers.delete_ended(session)
