"""Receives what `track()` and the hook report from a job, on a Unix socket private to that job."""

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
from trainprobe.hook import channel
from trainprobe.redaction import Mask
from trainprobe_client.sending.launched import Opening, Place
from trainprobe_common import limits
from trainprobe_common.protocol import AttemptOutcome, BatchEvent, ChildBatch, EventBatch, Restart
from trainprobe_common.schemas import Config, Console
from trainprobe_worker.launched.blocks import TrackBlocks
from trainprobe_worker.launched.hook_reader import FlagStatus, HookReader

_DRAINING_SECONDS = 5
_SYNC = channel.SYNC.encode()
_DISCONNECTED = EventBatch(sequence=1, end=AttemptOutcome(state="released"))


class Inbox(socketserver.ThreadingUnixStreamServer):
    """Serves the socket, and passes each event to `forward`."""

    request_queue_size = 128

    def __init__(
        self, path: Path, blocks: TrackBlocks, mask: Mask, forward: Callable[[BatchEvent], None]
    ) -> None:
        super().__init__(str(path), _ConnectionHandler)
        self.blocks, self._mask = blocks, mask
        self.flag_status, self._restarts = FlagStatus(), 0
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
        """Stop serving, after reading what the job's processes wrote before they ended."""
        self.shutdown()
        while select.select([self], [], [], 0)[0]:
            self.handle_request()
        self.server_close()
        deadline = time.monotonic() + _DRAINING_SECONDS
        for reader in self._readers:
            reader.join(max(0, deadline - time.monotonic()))

    def open(self, opening: Opening) -> Place:
        """Register a new connection, and return the run that it reports to."""
        if opening.restarts > self._restarts:  # torchrun has restarted the script
            self._restarts, self.flag_status.failure = opening.restarts, None
        if (start := opening.start).rank:  # other ranks report only failures, which are the job's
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

    def receive_from_hook(
        self, stream: BufferedIOBase, replies: BufferedIOBase, place: Place
    ) -> None:
        reader = HookReader(self._mask, self.flag_status, is_resumed=place.resumed)
        for lines in _line_batches(stream):
            events = _allowed(reader.read(line for line in lines if line != _SYNC))
            with contextlib.suppress(OSError):  # the process has ended
                replies.write(b"\n" * lines.count(_SYNC))
            for event in events:
                self._forward(event)

    def receive_batch(self, batch: EventBatch, run_id: str, segment: str) -> None:
        events = _allowed(batch.events)
        if run_id != self.blocks.job_id:
            place = {"run_id": run_id, "segment": segment, "at": time.time(), "end": batch.end}
            self._forward(ChildBatch.model_validate(place | {"events": events}))
        else:
            for event in events:
                self._forward(event)
        if batch.end and batch.end.state == "failed":
            self.failure = self.failure or batch.end.failure


class _ConnectionHandler(socketserver.StreamRequestHandler):
    server: Inbox

    def handle(self) -> None:
        # A crash may cut the last line short.
        with contextlib.suppress(OSError, ValidationError):
            opening = Opening.model_validate_json(self.rfile.readline(limits.BODY_BYTES))
            place = self.server.open(opening)
            try:
                if opening.is_hook:
                    return self.server.receive_from_hook(self.rfile, self.wfile, place)
                self.wfile.write(place.model_dump_json().encode() + b"\n")
                while line := self.rfile.readline(limits.BODY_BYTES):
                    batch = EventBatch.model_validate_json(line)
                    self.server.receive_batch(batch, place.run_id, opening.start.id)
            finally:  # a child that has not ended by now is lost
                self.server.receive_batch(_DISCONNECTED, place.run_id, opening.start.id)
                self.server.blocks.close(opening)


def _allowed(events: Iterable[BatchEvent]) -> list[BatchEvent]:
    """Drop the events that only the worker may send, such as masked and capped console text."""
    return [each for each in events if not isinstance(each, Console | ChildBatch | Restart)]


def _line_batches(stream: BufferedIOBase) -> Iterator[list[bytes]]:
    """Yield the lines that arrived together, so that their points become one event."""
    rest = b""
    while len(rest) < limits.BODY_BYTES and (piece := stream.read1(2**20)):
        *lines, rest = (rest + piece).split(b"\n")
        yield lines
