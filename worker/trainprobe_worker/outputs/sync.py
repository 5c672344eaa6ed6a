"""Stores a job's files in the background while it runs."""

import itertools
import shutil
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from trainprobe.workspace.changes import PathEntries, entry_at
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_common.errors import ClientError
from trainprobe_common.stored_files import image_type
from trainprobe_worker.outputs import readiness
from trainprobe_worker.outputs.steps import StepHistory
from trainprobe_worker.outputs.store import OutputStore

_SCAN_SECONDS = 0.2
# Scanning the workspace takes at most this share of a core.
_MAX_SCAN_CPU_SHARE = 0.02
# More new images than this at once are a data set, not samples, and get no versions.
_MAX_NEW_IMAGES = 100


class OutputSync:
    """Uploads changes at intervals, from copies, since the job may rewrite a file mid-upload."""

    def __init__(
        self,
        store: OutputStore,
        outbox: Outbox,
        staging: Path,
        *,
        uploader: Callable[[], Uploader],
        open_keys: Callable[[], Collection[str]],
        warn: Callable[[Exception], None],
        interval: float,
    ) -> None:
        self._store, self._outbox, self._staging = store, outbox, staging
        self._uploader, self._open_keys, self._warn = uploader, open_keys, warn
        self._interval, self._numbers = interval, itertools.count()
        self.steps = StepHistory()
        #: The key, time and copy of each version of an image that has not been sent.
        self.versions: list[tuple[str, float, Path]] = []
        self._images = dict(store.manifest.entries)
        self.stopped = threading.Event()
        staging.mkdir(exist_ok=True)
        self._threads = [
            threading.Thread(target=task, daemon=True)
            for task in (self._store_at_intervals, self._snapshot_images)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self.stopped.set()
        for thread in self._threads:
            thread.join()

    def _store_at_intervals(self) -> None:
        pause, due = _SCAN_SECONDS, time.monotonic() + self._interval
        while not self.stopped.wait(pause):
            pause = _SCAN_SECONDS
            try:
                self._outbox.send(self._uploader(), self._store.record_saved)
                if (waited := time.monotonic() - due) > 0 and self._try_to_store(waited):
                    due = time.monotonic() + self._interval
            except FileNotFoundError:  # the job has just deleted one
                continue
            except (ClientError, OSError, ValueError) as error:
                pause = self._interval
                self._warn(error)

    def _try_to_store(self, waited: float) -> bool:
        entries, stored = self._store.read(), self._store.manifest.entries
        changed, folder = self._store.changed(entries), self._store.workspace.folder
        open_keys = {*self._open_keys(), *readiness.incomplete_files(folder, changed, stored)}
        if readiness.should_wait(changed, open_keys, time.time(), waited):
            return False
        files = {k: e for k, e in changed.items() if e.kind == "file" and k not in open_keys}
        copies = self._copy(files, entries)
        try:
            held = {k for k, e in changed.items() if e.kind == "file" and k not in copies}
            if any(readiness.is_checkpoint(key, files[key]) for key in held & files.keys()):
                return False  # the next checkpoint was begun meanwhile
            entries = {k: e for k, e in entries.items() if k not in held}
            entries |= {key: stored[key] for key in held & stored.keys()}
            versions, step_at = self.versions[:], self.steps.step_at
            self._store.commit(self._uploader(), entries, step_at, copies=copies, versions=versions)
        finally:
            self._discard(*copies.values())
        del self.versions[: len(versions)]
        self._discard(*(copy for *_, copy in versions))
        return True

    def _snapshot_images(self) -> None:
        """Copy each new version of an image, which a script may overwrite between uploads."""
        pause = _SCAN_SECONDS
        while not self.stopped.wait(pause):
            began, entries = time.thread_time(), self._store.read()
            pause = max(_SCAN_SECONDS, (time.thread_time() - began) / _MAX_SCAN_CPU_SHARE)
            new = {
                key: entry
                for key, entry in entries.items()
                if entry.kind == "file" and entry != self._images.get(key) and image_type(key)
            }
            if len(new) > _MAX_NEW_IMAGES:
                self._images |= new
            elif new:
                with suppress(OSError):
                    for key, copy in self._copy(new, entries).items():
                        self.versions.append((key, entries[key].modified, copy))
                        self._images[key] = entries[key]

    def _copy(self, files: PathEntries, entries: PathEntries) -> dict[str, Path]:
        """Copy files to staging, and return the copies of those that did not change meanwhile.

        `entries` is updated to the state in which each file was copied.
        """
        folder, copies = self._store.workspace.folder, dict[str, Path]()
        try:
            # Small ones last: they are the likeliest to change.
            for key in sorted(files, key=lambda key: -files[key].size):
                # A checkpoint must still be in the state that was checked.
                if not readiness.is_checkpoint(key, files[key]):
                    entries[key] = entry_at(folder / key) or files[key]
                copies[key] = self._staging / str(next(self._numbers))
                with self._uploader().open(folder / key) as file, copies[key].open("wb") as copy:
                    shutil.copyfileobj(file, copy, 1 << 20)
        except OSError:
            self._discard(*copies.values())
            raise
        open_keys = self._open_keys()
        for key in files:
            has_changed = key in open_keys or entry_at(folder / key) != entries[key]
            if has_changed and not readiness.is_log(key):
                self._discard(copies.pop(key))
        return copies

    @staticmethod
    def _discard(*copies: Path) -> None:
        for copy in copies:
            copy.unlink(missing_ok=True)
