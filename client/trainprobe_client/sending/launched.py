"""Reporting from inside a launched job: to the worker that runs it, so the job needs no token."""

import contextlib
import logging
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from trainprobe.failure import Failure
from trainprobe_client.sending.batching import coalesce, take_batch
from trainprobe_common.protocol import EventBatch, Outcome
from trainprobe_common.schemas import JobEvent

log = logging.getLogger(__name__)
JOB_VARIABLE = "TRAINPROBE_JOB"
_FLUSH_SECONDS, _WAIT_SECONDS = 0.25, 10


class Job(BaseModel):
    """What a worker tells a command about its run."""

    run_id: str
    link: str
    attempt: int
    socket: str
    outbox: Path

    @staticmethod
    def present() -> "Job | None":
        told = os.environ.get(JOB_VARIABLE)
        return Job.model_validate_json(told) if told else None


class JobSender:
    """Stands in for an `EventSender`. The worker has the spool, and settles how the run ends."""

    def __init__(
        self, job: Job, collect: Callable[[bool], Iterable[JobEvent]] = lambda _: ()
    ) -> None:
        self._collect, self._events = collect, deque[JobEvent]()
        # A signal's handler may flush in the middle of the main thread's own write.
        self._turn, self._closed = threading.RLock(), threading.Event()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_WAIT_SECONDS)
        with self._giving_up_on_error():
            self._socket.connect(job.socket)
        threading.Thread(target=self._serve, name="trainprobe_send", daemon=True).start()

    def send(self, event: JobEvent) -> None:
        if not self._closed.is_set():
            self._events.append(event)

    def flush(self, _signal: Failure, _timeout: float) -> None:
        self._write()

    def end(self, outcome: Outcome) -> None:
        self._write(outcome)

    def wait(self, _timeout: float) -> None:
        """The worker hangs up once it has read everything."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.recv(1)

    def close(self) -> None:
        self._closed.set()
        self._socket.close()

    def _serve(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            self._write()

    def _write(self, end: Outcome | None = None) -> None:
        with self._turn, self._giving_up_on_error():
            events = deque(self._events.popleft() for _ in range(len(self._events)))
            events += self._collect(end is not None)
            while not self._closed.is_set() and (events or end):
                batch = EventBatch(sequence=1, events=coalesce(take_batch(events)))
                if not events:
                    batch.end, end = end, None
                self._socket.sendall(batch.model_dump_json().encode() + b"\n")

    @contextlib.contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._closed.set()
            log.warning("trainprobe cannot reach this job's worker, and records nothing: %s", error)
