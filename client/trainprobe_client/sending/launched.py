"""Reporting from inside a launched job: to the worker that runs it, so the job needs no token."""

import contextlib
import logging
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from trainprobe.failure import Failure
from trainprobe.hook.channel import JOB_VARIABLE
from trainprobe_client.sending.batching import coalesce, take_batch
from trainprobe_common.protocol import BatchEvent, EventBatch, Outcome, SegmentStart
from trainprobe_common.schemas import JobEvent

log = logging.getLogger(__name__)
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


class Opening(BaseModel):
    """A `track` block's first line to the worker, which answers with its `Place`."""

    start: SegmentStart
    #: How often torchrun has started the script again.
    restarts: int
    #: The hook's own messages follow, and it reads no answer.
    is_hook: bool = False


class Place(BaseModel):
    run_id: str
    resumed: bool
    #: Whether it follows another block of this attempt in the job's own run.
    takes_over: bool = False


class JobSender:
    """Stands in for an `EventSender`. The worker has the spool, and settles how the job ends."""

    def __init__(self, job: Job, start: SegmentStart) -> None:
        #: Called before each write, for more events.
        self.collect: Callable[[bool], Iterable[JobEvent]] = lambda _: ()
        self.place = Place(run_id=job.run_id, resumed=False)
        self._events = deque[BatchEvent]()
        # A signal's handler may flush in the middle of the main thread's own write.
        self._turn, self._closed = threading.RLock(), threading.Event()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_WAIT_SECONDS)
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        opening = Opening(start=start, restarts=int(restarts) if restarts.isdigit() else 0)
        with self._giving_up_on_error():
            self._socket.connect(job.socket)
            self._socket.sendall(opening.model_dump_json().encode() + b"\n")
            with self._socket.makefile("rb") as answers:
                self.place = Place.model_validate_json(answers.readline())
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
            events += self.collect(end is not None)
            while not self._closed.is_set() and (events or end):
                batch = EventBatch(sequence=1, events=coalesce(take_batch(events)))
                if not events:
                    batch.end, end = end, None
                self._socket.sendall(batch.model_dump_json().encode() + b"\n")

    @contextlib.contextmanager
    def _giving_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValidationError) as error:
            self._closed.set()
            log.warning("trainprobe cannot reach this job's worker, and records nothing: %s", error)
