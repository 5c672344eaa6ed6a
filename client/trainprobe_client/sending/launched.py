"""Report from inside a launched job. Events go to the job's worker, so the job needs no token."""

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
from trainprobe_common.protocol import AttemptOutcome, BatchEvent, EventBatch, SegmentStart
from trainprobe_common.schemas import JobEvent

log = logging.getLogger(__name__)
_FLUSH_SECONDS, _WAIT_SECONDS = 0.25, 10


class Job(BaseModel):
    """What a worker passes to a launched command, in an environment variable."""

    run_id: str
    link: str
    attempt: int
    socket: str
    outbox: Path

    @staticmethod
    def present() -> "Job | None":
        """Return the job that this process belongs to, or `None` outside a launched job."""
        value = os.environ.get(JOB_VARIABLE)
        return Job.model_validate_json(value) if value else None


class Opening(BaseModel):
    """The first line that `track` sends to the worker, which replies with the run to use."""

    start: SegmentStart
    #: How many times torchrun has restarted the script.
    restarts: int
    #: Whether the sender is the hook, which has its own message format and reads no reply.
    is_hook: bool = False


class Place(BaseModel):
    """The worker's reply: the run that this call of `track` reports to."""

    run_id: str
    resumed: bool
    #: Whether an earlier `track` block of this attempt has already reported to the job's run.
    takes_over: bool = False


class JobSender:
    """Replaces `EventSender` in a job. The worker keeps the spool and decides the final state."""

    def __init__(self, job: Job, start: SegmentStart) -> None:
        #: Called before each write to get more events.
        self.collect: Callable[[bool], Iterable[JobEvent]] = lambda _: ()
        self.place = Place(run_id=job.run_id, resumed=False)
        self._events = deque[BatchEvent]()
        # The lock is reentrant, since a signal handler may flush during the main thread's write.
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_WAIT_SECONDS)
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        opening = Opening(start=start, restarts=int(restarts) if restarts.isdigit() else 0)
        with self._close_on_error():
            self._socket.connect(job.socket)
            self._socket.sendall(opening.model_dump_json().encode() + b"\n")
            with self._socket.makefile("rb") as replies:
                self.place = Place.model_validate_json(replies.readline())
        threading.Thread(target=self._write_loop, name="trainprobe_send", daemon=True).start()

    def send(self, event: JobEvent) -> None:
        if not self._closed.is_set():
            self._events.append(event)

    def flush(self, _signal: Failure, _timeout: float) -> None:
        self._write()

    def end(self, outcome: AttemptOutcome) -> None:
        self._write(outcome)

    def wait(self, _timeout: float) -> None:
        """Wait for the worker to close the socket, which it does after reading everything."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.recv(1)

    def close(self) -> None:
        self._closed.set()
        self._socket.close()

    def _write_loop(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            self._write()

    def _write(self, end: AttemptOutcome | None = None) -> None:
        with self._lock, self._close_on_error():
            events = deque(self._events.popleft() for _ in range(len(self._events)))
            events += self.collect(end is not None)
            while not self._closed.is_set() and (events or end):
                batch = EventBatch(sequence=1, events=coalesce(take_batch(events)))
                if not events:
                    batch.end, end = end, None
                self._socket.sendall(batch.model_dump_json().encode() + b"\n")

    @contextlib.contextmanager
    def _close_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValidationError) as error:
            self._closed.set()
            log.warning("trainprobe cannot reach this job's worker, and records nothing: %s", error)
