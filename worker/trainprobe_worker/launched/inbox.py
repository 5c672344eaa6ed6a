"""Hearing what `track` and the hook report from a job, on a socket that only it is told of."""

import contextlib
import select
import socketserver
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trainprobe.failure import Failure
from trainprobe.redaction import Mask
from trainprobe_client.sending.launched import Opening, Place
from trainprobe_common import limits
from trainprobe_common.protocol import BatchEvent, ChildBatch, EventBatch, Outcome, Restart
from trainprobe_common.schemas import Config, Console
from trainprobe_worker.launched.blocks import Blocks
from trainprobe_worker.launched.hooked import Applied, HookReader

_DRAINING_SECONDS = 5
_HUNG_UP = EventBatch(sequence=1, end=Outcome(state="released"))


class Inbox(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128

    def __init__(
        self, path: Path, blocks: Blocks, mask: Mask, forward: Callable[[BatchEvent], None]
    ) -> None:
        super().__init__(str(path), _Reader)
        self.blocks, self._mask = blocks, mask
        self.applied, self._restarts = Applied(), 0
        self._readers: list[threading.Thread] = []
        #: The first exception that ended one of the job's processes.
        self.failure: Failure | None = None
        self._forward = forward
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def process_request(self, *request: Any) -> None:
        reader = threading.Thread(target=self.process_request_thread, args=request, daemon=True)
        self._readers = [*filter(threading.Thread.is_alive, self._readers), reader]
        reader.start()

    def close(self) -> None:
        """What the job's processes wrote before they ended is still read."""
        self.shutdown()
        while select.select([self], [], [], 0)[0]:
            self.handle_request()
        self.server_close()
        deadline = time.monotonic() + _DRAINING_SECONDS
        for reader in self._readers:
            reader.join(max(0, deadline - time.monotonic()))

    def open(self, opening: Opening) -> Place:
        if opening.restarts > self._restarts:  # torchrun tries again
            self._restarts, self.applied.failure = opening.restarts, None
        if (start := opening.start).rank:  # it reports only a crash, and that is the job's
            return Place(run_id=self.blocks.job_id, resumed=False)
        place = self.blocks.open(opening)
        if place.run_id != self.blocks.job_id:
            self._forward(
                ChildBatch(run_id=place.run_id, segment=start.id, at=time.time(), start=start)
            )
            return place
        if place.takes_over:
            self._forward(Restart())
        if not opening.is_hook:
            self._forward(Config.model_validate(start, from_attributes=True))
        return place

    def hear_hook(self, stream: BufferedIOBase, place: Place) -> None:
        reader = HookReader(self._mask, self.applied, is_resumed=place.resumed)
        for lines in _arriving_lines(stream):
            for event in _allowed(reader.read(lines)):
                self._forward(event)

    def hear(self, batch: EventBatch, run_id: str, segment: str) -> None:
        events = _allowed(batch.events)
        if run_id != self.blocks.job_id:
            place = {"run_id": run_id, "segment": segment, "at": time.time(), "end": batch.end}
            self._forward(ChildBatch.model_validate(place | {"events": events}))
        else:
            for event in events:
                self._forward(event)
        if batch.end and batch.end.state == "failed":
            self.failure = self.failure or batch.end.failure


class _Reader(socketserver.StreamRequestHandler):
    server: Inbox

    def handle(self) -> None:
        # A crash may cut the last line short.
        with contextlib.suppress(OSError, ValidationError):
            opening = Opening.model_validate_json(self.rfile.readline(limits.BODY_BYTES))
            place = self.server.open(opening)
            try:
                if opening.is_hook:
                    return self.server.hear_hook(self.rfile, place)
                self.wfile.write(place.model_dump_json().encode() + b"\n")
                while line := self.rfile.readline(limits.BODY_BYTES):
                    batch = EventBatch.model_validate_json(line)
                    self.server.hear(batch, place.run_id, opening.start.id)
            finally:  # a child that has not ended by now is lost
                self.server.hear(_HUNG_UP, place.run_id, opening.start.id)
                self.server.blocks.close(opening)


def _allowed(events: Iterable[BatchEvent]) -> list[BatchEvent]:
    """The supervisor has the console, masked and capped."""
    return [each for each in events if not isinstance(each, Console | ChildBatch | Restart)]


def _arriving_lines(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    """Those that came together, so that their points make one event."""
    rest = b""
    while len(rest) < limits.BODY_BYTES and (piece := stream.read1(2**20)):
        *lines, rest = (rest + piece).split(b"\n")
        yield lines
