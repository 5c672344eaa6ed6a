"""The threads behind a tracked run: one writes to the spool, the other sends from it.

They are two so that points reach the disk even while the network hangs.
"""

import logging
import threading
import time
from collections import deque

from trainprobe_client.batching import coalesce, take_batch
from trainprobe_client.courier import Courier, send_abandoned
from trainprobe_client.gpus import read_gpus
from trainprobe_client.metrics import Metrics, Point
from trainprobe_client.spool import Spool
from trainprobe_client.transport import Transport
from trainprobe_common.errors import ClientError, Unreachable
from trainprobe_common.protocol import EventBatch, Outcome
from trainprobe_common.schemas import JobEvent

log = logging.getLogger(__name__)
_FLUSH_SECONDS = 0.1
_LONGEST_FLUSH_SECONDS = 0.9
_SAMPLE_SECONDS = 10


class Relay:
    def __init__(self, transport: Transport, spool: Spool) -> None:
        self.points: deque[Point] = deque()
        self.events: deque[JobEvent] = deque()
        self._transport, self._spool = transport, spool
        self._courier = Courier(transport, spool)
        self._metrics, self._system = Metrics(), Metrics("system")
        self._sequence = self._step = 0
        self._sampled_at = 0.0
        self._outcome: Outcome | None = None
        self._ending, self._written = threading.Event(), threading.Event()
        self._delivered = threading.Event()
        self._abandoned, self._has_earlier = False, True
        self._threads = [
            threading.Thread(target=task, daemon=True) for task in (self._write, self._send)
        ]
        for thread in self._threads:
            thread.start()

    def finish(self, outcome: Outcome, timeout: float) -> None:
        self._outcome = outcome
        self._ending.set()
        self._delivered.set()
        writer, sender = self._threads
        deadline = time.monotonic() + timeout
        writer.join(max(timeout, 30))  # it waits for no network, and its points must be kept
        sender.join(max(0, deadline - time.monotonic()))
        self._abandoned = True
        if not self._courier.ended:
            log.warning("trainprobe could not send everything. `trainprobe sync` sends the rest.")
        if not sender.is_alive():
            self._close()

    def _write(self) -> None:
        while not self._ending.wait(_FLUSH_SECONDS):
            self._flush()
            # A busy server gets fewer, larger batches; the disk gets one each second at least.
            self._delivered.wait(_LONGEST_FLUSH_SECONDS)
        self._flush()
        self._append([], self._outcome)

    def _flush(self) -> None:
        points = [self.points.popleft() for _ in range(len(self.points))]
        self._step = points[-1][0] if points else self._step
        events: deque[JobEvent] = deque(self.events.popleft() for _ in range(len(self.events)))
        events += self._metrics.events(points)
        if time.time() - self._sampled_at > _SAMPLE_SECONDS:
            self._sampled_at = time.time()
            events += self._system.events([(self._step, self._sampled_at, _gpu_use())])
        while events:
            self._append(coalesce(take_batch(events)))

    def _append(self, events: list[JobEvent], end: Outcome | None = None) -> None:
        self._sequence += 1
        self._spool.append(EventBatch(sequence=self._sequence, events=events, end=end))
        self._delivered.clear()
        self._written.set()

    def _send(self) -> None:
        complaint = None
        while not self._abandoned:
            self._written.clear()
            try:
                self._send_earlier_segments()
                self._courier.deliver()
            except ClientError as error:
                if type(error) is not complaint:
                    log.warning("trainprobe keeps this run's points on disk for now. %s", error)
                complaint = type(error)
                if not isinstance(error, Unreachable):
                    return
                time.sleep(0.5)
                continue
            self._delivered.set()
            if self._courier.ended:
                return
            complaint = None
            self._written.wait(0.25)
        self._close()

    def _send_earlier_segments(self) -> None:
        """They go first, so that this segment is the later one."""
        if self._has_earlier:
            for error in send_abandoned(self._transport, self._spool.header.start.run_id).values():
                if isinstance(error, Unreachable):
                    raise error
            self._has_earlier = False

    def _close(self) -> None:
        self._spool.close(delete=self._courier.ended)
        self._transport.close()


def _gpu_use() -> dict[str, float]:
    use = {}
    for gpu in read_gpus():
        use[f"gpu{gpu.number} use (%)"], use[f"gpu{gpu.number} memory (GB)"] = (
            gpu.percent,
            gpu.used_gb,
        )
    return use
