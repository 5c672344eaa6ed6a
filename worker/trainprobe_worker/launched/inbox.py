"""Hearing what `track` reports from inside a job, on a socket that only that job is told of."""

import contextlib
import socketserver
import threading
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from trainprobe.failure import Failure
from trainprobe_client.sending.launched import Opening, Place
from trainprobe_common import limits
from trainprobe_common.protocol import (
    Assignment,
    BatchEvent,
    ChildBatch,
    EventBatch,
    Outcome,
    Restart,
)
from trainprobe_common.schemas import Config, Console
from trainprobe_worker.launched.blocks import Blocks

_HUNG_UP = EventBatch(sequence=1, end=Outcome(state="released"))


class Inbox(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(
        self, path: Path, assignment: Assignment, forward: Callable[[BatchEvent], None]
    ) -> None:
        super().__init__(str(path), _Reader)
        self.blocks = Blocks(assignment)
        #: The first exception that ended one of the job's processes.
        self.failure: Failure | None = None
        self._forward = forward
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def open(self, opening: Opening) -> Place:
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
        self._forward(Config.model_validate(start, from_attributes=True))
        return place

    def hear(self, batch: EventBatch, run_id: str, segment: str) -> None:
        # The supervisor has the console, masked and capped.
        events = [e for e in batch.events if not isinstance(e, Console | ChildBatch | Restart)]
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
                self.wfile.write(place.model_dump_json().encode() + b"\n")
                while line := self.rfile.readline(limits.BODY_BYTES):
                    batch = EventBatch.model_validate_json(line)
                    self.server.hear(batch, place.run_id, opening.start.id)
            finally:  # a child that has not ended by now is lost
                self.server.hear(_HUNG_UP, place.run_id, opening.start.id)
                self.server.blocks.close(opening)
