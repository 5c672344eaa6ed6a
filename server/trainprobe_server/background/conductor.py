"""The thread that moves studies on: when a run has changed, and by the clock."""

import logging
import threading
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from trainprobe.failure import Failure
from trainprobe.tuning import sampling
from trainprobe_server.services import Services
from trainprobe_server.store.studies import conducting

log = logging.getLogger(__name__)


def conduct_studies(services: Services, stopping: threading.Event) -> None:
    while not stopping.is_set():
        services.run_changed.clear()
        with suppress(SQLAlchemyError):  # `sweep` reports it
            with services.database.read() as session:
                studies = conducting.running(session)
            for run_id in studies:
                for changed in _conduct(services, run_id):
                    services.changed(changed, may_wait=True)
        services.run_changed.wait(services.settings.sweep_seconds)


def _conduct(services: Services, run_id: str) -> list[str]:
    try:
        sampling.load()
        with services.database.write() as session:
            return conducting.conduct(session, run_id)
    except SQLAlchemyError:
        raise
    except Exception as error:  # one study must not stop the others, nor run for ever
        log.exception("Study %s could not go on", run_id, extra={"run": run_id})
        with services.database.write() as session:
            conducting.fail(session, run_id, Failure(cause=f"The study could not go on: {error}"))
        return [run_id]
