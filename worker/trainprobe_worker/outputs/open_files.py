"""Tracks the files that a job is writing. A file is complete only once its writer has closed it."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from trainprobe_worker.outputs.readiness import is_log


class OpenWrite(NamedTuple):
    process: psutil.Process
    first_seen: float


class OpenFiles:
    """`key_of` turns a path as the job sees it into its key in the workspace."""

    def __init__(self, key_of: Callable[[str], str]) -> None:
        self._key_of, self._lock = key_of, threading.Lock()
        self._open: dict[str, OpenWrite] = {}
        #: The files whose writer died before closing them, each with the time it was first seen
        #: open.
        self.abandoned: dict[str, float] = {}
        self._abandoned_at: dict[str, float] = {}
        #: False if the system does not show some process's files.
        self.can_see_all = True

    def scan(self, processes: list[psutil.Process]) -> dict[str, OpenWrite]:
        """Return the files that are open for writing now, by key. Logs are left out."""
        with self._lock:
            before, self._open = self._open, {}
            for process in processes:
                for key in map(self._key_of, self._paths(process)):
                    if key.startswith(("tree/", "output/")) and not is_log(key):
                        first_seen = before[key].first_seen if key in before else time.time()
                        self._open[key] = OpenWrite(process, first_seen)
                        self.abandoned.pop(key, None)
            for key in before.keys() - self._open.keys():
                if not _is_alive(before[key].process):
                    self.abandoned[key] = before[key].first_seen
                    self._abandoned_at[key] = time.monotonic()
            return self._open

    def recently_abandoned(self, seconds: float) -> set[str]:
        with self._lock:
            since = time.monotonic() - seconds
            return {key for key in self.abandoned if self._abandoned_at[key] > since}

    def _paths(self, process: psutil.Process) -> Iterator[str]:
        try:
            if not psutil.LINUX:  # other systems do not show a file's open mode
                yield from (file.path for file in process.open_files())
                return
            for fd in os.listdir(f"/proc/{process.pid}/fd"):  # noqa: PTH208 - for speed
                with suppress(FileNotFoundError, ProcessLookupError):
                    link = Path(f"/proc/{process.pid}/fd/{fd}")
                    is_written = link.lstat().st_mode & stat.S_IWUSR
                    if is_written and (path := str(link.readlink())).startswith("/"):
                        yield from [path] * (not _only_appends(process, fd))
        except (PermissionError, psutil.AccessDenied):
            self.can_see_all &= not _is_alive(process)
        except (OSError, psutil.Error):  # it has ended
            return


def _only_appends(process: psutil.Process, fd: str) -> bool:
    info = Path(f"/proc/{process.pid}/fdinfo/{fd}").read_text().split()
    return bool(int(info[info.index("flags:") + 1], 8) & os.O_APPEND)


def _is_alive(process: psutil.Process) -> bool:
    """Judge by memory, since a dying process closes its files well before it becomes a zombie."""
    with suppress(psutil.Error):
        return process.is_running() and process.memory_info().rss > 0
    return False
