"""Implement `run.save`: copy files to the outbox, and upload them in the background."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path

from trainprobe import ProbeError
from trainprobe.hook.capture.outbox import saved_name
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Signature, Uploader, files_in
from trainprobe_client.sending.delivery import SyncResult
from trainprobe_client.transport import Transport
from trainprobe_common.errors import SYNC_ADVICE, ClientError, Refused, Unreachable

log = logging.getLogger(__name__)
_RETRY_SECONDS, _RETRY_REFUSED_SECONDS = 0.5, 30


def outbox_of(spool_folder: Path, run_id: str) -> Outbox:
    return Outbox(spool_folder / "files" / run_id)


def send_left_behind(
    transport: Transport, spool_folder: Path, run_id: str = "*"
) -> Iterator[tuple[str, SyncResult]]:
    """Upload the files that ended processes left in their outboxes. Yield each run's result."""
    for outbox in map(Outbox, sorted(spool_folder.glob(f"files/{run_id}"))):
        if outbox.entries:
            result = SyncResult()
            try:
                outbox.send(Uploader(transport, outbox.folder.name))
            except ClientError as error:
                if _is_deleted(error):
                    shutil.rmtree(outbox.folder, ignore_errors=True)
                    result.dropped = error
                else:
                    result.error = ClientError(f"{error} They stay in {outbox.folder}.")
            yield outbox.folder.name, result


class SavedFiles:
    """Remembers what was saved, so that files that have changed can be saved again at the end."""

    def __init__(self, outbox: Outbox, step: Callable[[], tuple[float, bool]], prefix: str) -> None:
        self._outbox, self._step, self._prefix = outbox, step, prefix
        self._saved: dict[str, tuple[Path, object]] = {}

    def save(self, path: Path, name: str | None = None, step: float | None = None) -> None:
        path = path.resolve()
        name = name or saved_name(path, path.name)
        at, is_relative = self._step() if step is None else (step, False)
        signature = _signature(path)
        self._outbox.put(path, self._prefix + name, at, relative=is_relative)
        self._saved[name] = path, signature

    def save_changed(self) -> None:
        for name, (path, signature) in list(self._saved.items()):
            try:
                if _signature(path) not in (None, signature):
                    self.save(path, name)
            except (OSError, ProbeError) as error:  # the run must still end
                log.warning("trainprobe could not save %s again: %s", name, error)


class FileSender:
    """Uploads the outbox in a thread. `run_id` returns `None` until the server knows the run."""

    def __init__(
        self,
        outbox: Outbox,
        transport: Transport,
        run_id: Callable[[], str | None],
        on_refusal: Callable[[str], None],
    ) -> None:
        self._outbox, self._transport = outbox, transport
        self._run_id, self._on_refusal = run_id, on_refusal
        self._closed, self._progress_at = threading.Event(), 0.0
        threading.Thread(target=self._send, name="trainprobe_files", daemon=True).start()

    def close(self, stall_seconds: float) -> None:
        """Wait for the outbox to empty, and give up after `stall_seconds` without progress."""
        self._mark_progress()
        while self._outbox.entries and time.monotonic() - self._progress_at < stall_seconds:
            time.sleep(0.02)
        self._closed.set()
        if self._outbox.entries:
            log.warning("trainprobe could not send every file. %s", SYNC_ADVICE)

    def _mark_progress(self) -> None:
        self._progress_at = time.monotonic()

    def _send(self) -> None:
        pause, has_warned = 0.0, False
        while not self._closed.wait(pause):
            pause = _RETRY_SECONDS
            try:
                if run_id := self._run_id():
                    self._outbox.send(
                        Uploader(self._transport, run_id, on_piece=self._mark_progress)
                    )
            except Unreachable:
                continue
            except (ClientError, OSError) as error:
                if not has_warned:
                    self._on_refusal(f"Saved files wait on their machine's disk. {error}")
                pause, has_warned = _RETRY_REFUSED_SECONDS, True
        self._transport.close()


def _is_deleted(error: Exception) -> bool:
    return isinstance(error, Refused) and error.status == HTTPStatus.GONE


def _signature(path: Path) -> object:
    """Return a value that changes when the file or folder does, or `None` if it is gone."""
    if path.is_dir():
        return files_in(path)
    return Signature.of(path.stat()) if path.exists() else None
