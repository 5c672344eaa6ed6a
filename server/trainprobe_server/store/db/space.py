"""Detecting a full disk, and reserving enough space to delete a run.

SQLite needs free space even to delete. When its disk runs low, a reserve file is written beside the
database, and it is removed when a deletion finds no space. The server cannot do this for
PostgreSQL's disk.
"""

import contextlib
import shutil
import sqlite3
import time
from pathlib import Path

_LOW_BYTES = 1_000_000_000
_FULL_BYTES = 1_000_000
# SQLite checkpoints its write-ahead log at 4 MB, and each batch of a deletion adds less.
_RESERVE_BYTES = 16_000_000
# Senders retry every second, so a disk that is still full causes a new error within this time.
_REMEMBERED_SECONDS = 15
_SQLITE_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRESQL_CODE = "53100"


def is_disk_full(error: BaseException) -> bool:
    """Return whether an error of SQLAlchemy or of a driver means that the disk is full."""
    cause = getattr(error, "orig", error)
    return (
        getattr(cause, "sqlite_errorcode", None) in _SQLITE_CODES
        or getattr(cause, "sqlstate", None) == _POSTGRESQL_CODE
    )


class DiskSpace:
    def __init__(self, sqlite_file: Path | None) -> None:
        self._reserve = sqlite_file and sqlite_file.with_name(f"{sqlite_file.stem}.reserve")
        self._failed_at: float | None = None

    @property
    def is_full(self) -> bool:
        failed_at = self._failed_at
        has_failed = failed_at is not None and time.monotonic() - failed_at < _REMEMBERED_SECONDS
        return has_failed or self._free_bytes() < _FULL_BYTES

    def note_error(self, error: BaseException) -> None:
        if is_disk_full(error):
            self._failed_at = time.monotonic()

    def keep_reserve(self) -> None:
        if self._reserve and not self._reserve.exists():
            free = self._free_bytes()
            if 2 * _FULL_BYTES < free < _LOW_BYTES:
                with contextlib.suppress(OSError):  # part of it is better than none
                    self._reserve.write_bytes(bytes(min(_RESERVE_BYTES, free // 2)))

    def release_reserve(self) -> None:
        self._failed_at = None
        if self._reserve:
            self._reserve.unlink(missing_ok=True)

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._reserve.parent).free if self._reserve else _LOW_BYTES
