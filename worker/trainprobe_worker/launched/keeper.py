"""The thread that stores a job's files while it runs, and their last storing when it has ended."""

import threading
import time
from collections.abc import Callable

from trainprobe.reporting.events import Finding
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_common.errors import ClientError, Unreachable
from trainprobe_common.stored_files import NOT_KEPT
from trainprobe_worker.launched.output import NOW, OutputFolder

_LOOK_SECONDS = 0.5


class Keeper:
    """`uploader` makes one for each round, and `step` gives the job's last."""

    def __init__(
        self,
        output: OutputFolder,
        outbox: Outbox,
        uploader: Callable[[], Uploader],
        step: Callable[[], tuple[float | None, bool]],
        say: Callable[[Finding], None],
        interval: float,
    ) -> None:
        self._output, self._outbox, self._uploader, self._step = output, outbox, uploader, step
        self._say, self._interval = say, interval
        self._said: set[str] = set()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._store_at_intervals, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._ended.set()
        self._thread.join()

    def finish(self, cut_at: float | None, gives_up: Callable[[], bool]) -> str | None:
        """Store what is left, waiting out a server that is away. Gives why it could not."""
        self.close()
        while True:
            try:
                self._outbox.send(self._uploader())
                if not self._output.store(self._uploader(), self._step(), cut_at):
                    self.warn("A file that was being written when the job was killed is not kept.")
                if names := self._output.misnamed:
                    self.warn(f"{min(names)!a} is not kept: rename it, in printable characters.")
                return None
            except (ClientError, OSError, ValueError) as error:
                if gives_up() or not isinstance(error, Unreachable):
                    return str(error)
            time.sleep(_LOOK_SECONDS)

    def warn(self, message: str, kind: str | None = None) -> None:
        if (kind or message) not in self._said:
            self._said.add(kind or message)
            self._say(Finding(code=NOT_KEPT, severity="warning", message=message))

    def _store_at_intervals(self) -> None:
        pause, due = _LOOK_SECONDS, time.monotonic() + self._interval
        while not self._ended.wait(pause):
            pause = _LOOK_SECONDS
            try:
                self._outbox.send(self._uploader())
                # With a file still busy it looks again soon, but not so as to send each log anew.
                if time.monotonic() > due:
                    is_whole = self._output.store(self._uploader(), self._step(), NOW)
                    due = time.monotonic() + self._interval / (1 if is_whole else 4)
            except (ClientError, OSError, ValueError) as error:
                pause = self._interval
                self.warn(f"Files could not be stored for a while. {error}", type(error).__name__)
