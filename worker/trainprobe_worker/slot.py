"""A slot's process: a solo Celery worker that claims runs when notified."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable

from trainprobe_common import broker
from trainprobe_common.logs import configure_logging
from trainprobe_worker.pool import STOP_SECONDS, SlotPlan
from trainprobe_worker.runner import SlotRunner
from trainprobe_worker.settings import WorkerSettings

log = logging.getLogger("trainprobe_worker.slot")


def main() -> None:
    plan = SlotPlan.model_validate_json(sys.stdin.readline())
    configure_logging(plan.settings)
    runner = SlotRunner(plan)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: runner.stopping.set())

    def poll_while_idle() -> None:
        while True:
            runner.drain()
            if runner.stopping.wait(plan.settings.look_seconds):
                return

    def run_then_stop(task: Callable[[], object]) -> None:
        try:
            task()
        finally:
            runner.stopping.set()

    # Standard input closes when the worker wants this slot to stop, and when the worker dies.
    for task in (sys.stdin.read, poll_while_idle, lambda: _consume(plan.settings, runner)):
        threading.Thread(target=run_then_stop, args=[task], daemon=True).start()
    runner.stopping.wait()
    runner.close(STOP_SECONDS)
    os._exit(0)  # Celery's thread may be inside a long wait for the broker, and holds nothing


def _consume(settings: WorkerSettings, runner: SlotRunner) -> None:
    key = broker.slot_key(runner.slot)
    while not runner.stopping.is_set():
        app = broker.make_celery(settings.broker)
        app.set_current()

        @app.task(name=broker.NOTIFY_TASK, shared=False)
        def claim_runs() -> None:
            runner.drain()

        try:
            app.WorkController(
                hostname=key,
                pool_cls="solo",
                queues=[key],
                without_gossip=True,
                without_mingle=True,
                without_heartbeat=True,
            ).start()
        except Exception as error:
            log.warning("The broker failed (%s). Runs start a little later meanwhile.", error)
        runner.stopping.wait(settings.look_seconds)


if __name__ == "__main__":
    main()
