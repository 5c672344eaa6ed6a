"""The threads behind a run: one writes its events to the spool, the other sends from there.

They are two so that events reach the disk even while the network hangs.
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
from trainprobe_common.protocol import BatchEvent, EventBatch, Outcome, SegmentStart

log = logging.getLogger(__name__)
_LONGEST_FLUSH_SECONDS = 0.9
_RETRY_SECONDS, _RETRY_REFUSED_SECONDS = 0.5, 10
# Writing waits for no network, and its points must be kept.
_WRITING_SECONDS = 30


class EventSender:
    """No method raises for a fault of the network, the server or the disk.

    `collect` is called before each write, in the writing thread, for more events. Its argument
    says whether the process may be about to end. The methods wait by polling, and hold no lock
    meanwhile, since a signal's handler may call one in the middle of another.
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
        #: Whether the server wants no more: the run is deleted or cancelled, or the attempt over.
        self.is_dismissed = False
        self._flush_seconds, self._collect = flush_seconds, collect
        self._events: deque[BatchEvent] = deque()
        self._outcome: Outcome | None = None
        self._signal: Failure | None = None
        self._began_at = time.time()
        self._ended_at: float | None = None
        self._error: ClientError | None = None
        self._sequence = self._flushes_asked = self._flushes_done = 0
        self._has_written_end = False
        self._hurry, self._written = threading.Event(), threading.Event()
        # With no server known yet, the spool waits for whichever `sync` is run with.
        for task in (self._write, self._send) if header.url else (self._write,):
            threading.Thread(target=task, name=f"trainprobe{task.__name__}", daemon=True).start()

    def send(self, event: BatchEvent) -> None:
        self._events.append(event)

    def flush(self, signal: Failure, timeout: float) -> None:
        """Write everything now, with why the process may vanish, and give the server a moment."""
        self._signal = signal
        asked = self._flushes_asked = self._flushes_asked + 1
        self._hurry.set()
        _until(lambda: self._flushes_done >= asked or self._has_written_end, _WRITING_SECONDS)
        _until(lambda: not self._spool.has_unsent or self._error is not None, timeout)

    def end(self, outcome: Outcome) -> None:
        """Only the first outcome counts. It is on the disk when this returns."""
        if failure := outcome.failure:
            failure.cause = failure.cause[: limits.CAUSE_CHARACTERS]
            failure.traceback = failure.traceback[-limits.TRACEBACK_CHARACTERS :]
        self._ended_at = self._ended_at or time.time()
        self._outcome = self._outcome or outcome
        self._hurry.set()
        _until(lambda: self._has_written_end, _WRITING_SECONDS)

    def wait(self, timeout: float) -> bool:
        """After `end`: whether the server has everything now, or has refused the rest."""

        def is_settled() -> bool:
            is_refused = self._error is not None and not isinstance(self._error, Unreachable)
            return self.delivery.ended or self._spool.is_closed or is_refused

        return _until(is_settled, timeout)

    def close(self) -> None:
        """Stop sending. What the server lacks stays on the disk."""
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
            log.warning("trainprobe could not send everything. %s", SYNC_ADVICE)

    def _write(self) -> None:
        began = wrote = time.monotonic()
        while not self._has_written_end:
            # Someone is waiting for the first points, so the pause starts short.
            self._hurry.wait(min(self._flush_seconds, 0.01 + (time.monotonic() - began) / 10))
            self._hurry.clear()
            # Read first: every event was sent before these were set.
            outcome, asked = self._outcome, self._flushes_asked
            is_urgent = outcome is not None or asked > self._flushes_done
            # A busy server gets fewer, larger batches; the disk gets one each second at least.
            is_busy = self._spool.has_unsent and time.monotonic() - wrote < _LONGEST_FLUSH_SECONDS
            if is_busy and not is_urgent:
                continue
            self._write_events(is_urgent)
            if asked > self._flushes_done or outcome:
                self._append([], outcome, self._signal)
            wrote, self._flushes_done = time.monotonic(), asked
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
        self, events: list[BatchEvent], end: Outcome | None = None, signal: Failure | None = None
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
                self._meet(error)
            else:
                self._error = None
                self._written.wait(0.25)
        self.transport.close()

    def _send_earlier_segments(self) -> None:
        """They go first, so that this one's steps can carry on from theirs."""
        run_id = self._spool.header.attempt.run_id
        for result in send_abandoned(self.transport, self._folder, run_id).values():
            for loss in result.losses:
                log.warning("trainprobe: %s", loss)
            if isinstance(result.error, Unreachable):
                raise result.error

    def _meet(self, error: ClientError) -> None:
        if self.delivery.is_final(error):
            log.warning("trainprobe no longer records this run. %s", error)
            self.is_dismissed = True
            self._spool.close(delete=True)
            return
        if type(error) is not type(self._error):
            log.warning("trainprobe keeps this run's points on disk for now. %s", error)
        self._error = error
        pause = _RETRY_SECONDS if isinstance(error, Unreachable) else _RETRY_REFUSED_SECONDS
        _until(lambda: self._spool.is_closed, pause, every=0.1)


def _until(is_done: Callable[[], bool], timeout: float, every: float = 0.005) -> bool:
    deadline = time.monotonic() + timeout
    while not is_done() and time.monotonic() < deadline:
        time.sleep(every)
    return is_done()
