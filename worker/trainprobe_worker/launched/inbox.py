"""Hearing what `track` reports from inside a job, on a socket that only that job is told of."""

import contextlib
import math
import socketserver
import threading
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from trainprobe.failure import Failure
from trainprobe_common import limits
from trainprobe_common.protocol import EventBatch
from trainprobe_common.schemas import Console, JobEvent, Metrics


class Inbox(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path: Path, forward: Callable[[JobEvent], None]) -> None:
        super().__init__(str(path), _Reader)
        #: The last step that was logged, and whether it is relative.
        self.step: tuple[float | None, bool] = None, False
        #: The first exception that ended one of the job's processes.
        self.failure: Failure | None = None
        self._forward = forward
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def hear(self, batch: EventBatch) -> None:
        for event in batch.events:
            if isinstance(event, Metrics) and math.isfinite(step := max(event.steps)):
                self.step = step, event.relative
            if not isinstance(event, Console):  # the supervisor has that, masked and capped
                self._forward(event)
        if batch.end and batch.end.state == "failed":
            self.failure = self.failure or batch.end.failure


class _Reader(socketserver.StreamRequestHandler):
    server: Inbox

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while line := self.rfile.readline(limits.BODY_BYTES):
                with contextlib.suppress(ValidationError):  # a line that a crash cut short
                    self.server.hear(EventBatch.model_validate_json(line))
