"""A run's two background threads: one writes events to the spool, and the other sends them.

They are separate so that events reach the disk even while the network hangs.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from trainprobe.failure import Failure
from trainprobe.words import counted
from trainprobe_client.sending.batching import coalesce, take_batch
from trainprobe_client.sending.delivery import Delivery, send_abandoned
from trainprobe_client.sending.spool import Header, Spool
from trainprobe_client.transport import Transport
from trainprobe_common import limits
from trainprobe_common.errors import SYNC_ADVICE, ClientError, Unreachable
from trainprobe_common.protocol import AttemptOutcome, BatchEvent, EventBatch, SegmentStart

log = logging.getLogger(__name__)
_MAX_FLUSH_SECONDS = 0.9
_RETRY_SECONDS, _RETRY_REFUSED_SECONDS = 0.5, 10
# A long timeout is safe here: writing never waits for the network, and points must not be lost.
_WRITE_TIMEOUT_SECONDS = 30


class EventSender:
    """Spools and sends a run's events. Network, server and disk errors never reach the caller.

    The writer thread calls `collect` before each write to get more events. Its argument is true if
    the process may be about to end. The methods wait by polling and hold no lock meanwhile, since a
    signal handler may call one in the middle of another.
    """

    def __init__(
        self,
        transport: Transport,
        header: Header,
        folder: Path,
        *,
        flush_seconds: float = 0.1,
        collect: Callable[[bool], Iterable[BatchEvent]] = lambda _: (),
    ) -> None:
        self.transport, self._folder = transport, folder
        self._spool = Spool.create(header, folder)
        self.delivery = Delivery(transport, self._spool)
        #: Whether the server accepts no more: the run was deleted or cancelled, or the attempt
        #: ended.
        self.is_dismissed = False
        self._flush_seconds, self._collect = flush_seconds, collect
        self._events: deque[BatchEvent] = deque()
        self._outcome: AttemptOutcome | None = None
        self._signal: Failure | None = None
        self._began_at = time.time()
        self._ended_at: float | None = None
        self._error: ClientError | None = None
        self._sequence = self._flushes_requested = self._flushes_done = 0
        self._has_written_end = False
        self._flush_now, self._written = threading.Event(), threading.Event()
        # With no server configured, the spool stays on disk until `sync` is run with one.
        for task in (self._write, self._send) if header.url else (self._write,):
            threading.Thread(target=task, name=f"trainprobe{task.__name__}", daemon=True).start()

    def send(self, event: BatchEvent) -> None:
        self._events.append(event)

    def flush(self, signal: Failure, timeout: float) -> None:
        """Write all events and the signal to disk now, then wait up to `timeout` for the server."""
        self._signal = signal
        requested = self._flushes_requested = self._flushes_requested + 1
        self._flush_now.set()
        _wait_until(
            lambda: self._flushes_done >= requested or self._has_written_end, _WRITE_TIMEOUT_SECONDS
        )
        _wait_until(lambda: not self._spool.has_unsent or self._error is not None, timeout)

    def end(self, outcome: AttemptOutcome) -> None:
        """Write the run's outcome to disk before returning. Only the first outcome counts."""
        if failure := outcome.failure:
            failure.cause = failure.cause[: limits.CAUSE_CHARACTERS]
            failure.traceback = failure.traceback[-limits.TRACEBACK_CHARACTERS :]
        self._ended_at = self._ended_at or time.time()
        self._outcome = self._outcome or outcome
        self._flush_now.set()
        _wait_until(lambda: self._has_written_end, _WRITE_TIMEOUT_SECONDS)

    def wait(self, timeout: float) -> bool:
        """Wait, after `end`, until the server has received or refused everything.

        Return `False` if `timeout` passes first.
        """

        def is_settled() -> bool:
            is_refused = self._error is not None and not isinstance(self._error, Unreachable)
            return self.delivery.ended or self._spool.is_closed or is_refused

        return _wait_until(is_settled, timeout)

    def close(self) -> None:
        """Stop sending. Whatever the server has not received stays on disk."""
        if self._spool.is_closed:
            return
        self._spool.close(delete=self.delivery.ended)
        self._written.set()
        if self.delivery.ended:
            return
        if unsaved := self._spool.header.unsaved:
            lost = counted(unsaved, "point")
            log.warning("trainprobe lost %s, which it could neither send nor save.", lost)
        if self._spool.header.url and isinstance(self._spool.header.attempt, SegmentStart):
            log.warning(
                "trainprobe has saved the run's unsent data on this machine. %s", SYNC_ADVICE
            )

    def _write(self) -> None:
        began = written_at = time.monotonic()
        while not self._has_written_end:
            # The pause starts short, so that a new run's first points show quickly.
            self._flush_now.wait(min(self._flush_seconds, 0.01 + (time.monotonic() - began) / 10))
            self._flush_now.clear()
            # Read these before the events, so that no event queued before them is missed.
            outcome, requested = self._outcome, self._flushes_requested
            is_urgent = outcome is not None or requested > self._flushes_done
            # A busy server gets fewer, larger batches, but one is written at least every second.
            is_busy = self._spool.has_unsent and time.monotonic() - written_at < _MAX_FLUSH_SECONDS
            if is_busy and not is_urgent:
                continue
            self._write_events(is_urgent)
            if requested > self._flushes_done or outcome:
                self._append([], outcome, self._signal)
            written_at, self._flushes_done = time.monotonic(), requested
            self._has_written_end = outcome is not None

    def _write_events(self, is_urgent: bool) -> None:
        events = deque(self._events.popleft() for _ in range(len(self._events)))
        try:
            events += self._collect(is_urgent)
        except Exception:  # later points, and the run's end, must still be written
            log.exception("trainprobe could not record some points")
        while events:
            self._append(coalesce(take_batch(events)))

    def _append(
        self,
        events: list[BatchEvent],
        end: AttemptOutcome | None = None,
        signal: Failure | None = None,
    ) -> None:
        self._sequence += 1
        at = self._ended_at or time.time()
        batch = EventBatch(sequence=self._sequence, events=events, end=end, signal=signal, at=at)
        batch.seconds = max(0, at - self._began_at) if end else None
        self._spool.append(batch)
        self._written.set()

    def _send(self) -> None:
        has_earlier = (
            isinstance(start := self._spool.header.attempt, SegmentStart) and start.resumed
        )
        while not (self._spool.is_closed or self.delivery.ended):
            self._written.clear()
            try:
                if has_earlier:
                    self._send_earlier_segments()
                    has_earlier = False
                self.delivery.deliver()
            except ClientError as error:
                self._handle_error(error)
            else:
                self._error = None
                self._written.wait(0.25)
        self.transport.close()

    def _send_earlier_segments(self) -> None:
        """Send the run's earlier spools first, so that this segment's steps follow theirs."""
        run_id = self._spool.header.attempt.run_id
        for result in send_abandoned(self.transport, self._folder, run_id).values():
            for loss in result.losses:
                log.warning("trainprobe: %s", loss)
            if isinstance(result.error, Unreachable):
                raise result.error

    def _handle_error(self, error: ClientError) -> None:
        if self.delivery.is_final(error):
            log.warning("trainprobe no longer records this run. %s", error)
            self.is_dismissed = True
            self._spool.close(delete=True)
            return
        if type(error) is not type(self._error):
            log.warning("trainprobe keeps this run's points on disk for now. %s", error)
        self._error = error
        pause = _RETRY_SECONDS if isinstance(error, Unreachable) else _RETRY_REFUSED_SECONDS
        _wait_until(lambda: self._spool.is_closed, pause, every=0.1)


def _wait_until(is_done: Callable[[], bool], timeout: float, every: float = 0.005) -> bool:
    deadline = time.monotonic() + timeout
    while not is_done() and time.monotonic() < deadline:
        time.sleep(every)
    return is_done()
