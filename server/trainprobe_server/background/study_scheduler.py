"""The thread that advances the running studies, whenever a run changes and at intervals."""

import logging
import threading
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from trainprobe.failure import Failure
from trainprobe.tuning import sampling
from trainprobe_server.services import Services
from trainprobe_server.store.studies import scheduling

log = logging.getLogger(__name__)


def schedule_studies(services: Services, stopping: threading.Event) -> None:
    while not stopping.is_set():
        services.run_changed.clear()
        with suppress(SQLAlchemyError):  # `sweep` logs a database failure
            with services.database.read() as session:
                studies = scheduling.running(session)
            for run_id in studies:
                for changed in _advance_or_fail(services, run_id):
                    services.changed(changed, may_be_queued=True)
        services.run_changed.wait(services.settings.sweep_seconds)


def _advance_or_fail(services: Services, run_id: str) -> list[str]:
    try:
        sampling.load()
        with services.database.write() as session:
            return scheduling.advance_study(session, run_id)
    except SQLAlchemyError:
        raise
    except Exception as error:  # one broken study must not stop the others, or run for ever
        log.exception("Study %s could not continue", run_id, extra={"run": run_id})
        with services.database.write() as session:
            scheduling.fail(session, run_id, Failure(cause=f"The study could not go on: {error}"))
        return [run_id]
