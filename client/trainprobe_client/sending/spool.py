"""The spool: a file that holds an attempt's batches until the server has received them."""

import contextlib
import io
import logging
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pydantic import BaseModel, Field, ValidationError
from typing_extensions import Self

from trainprobe.reporting.events import Rows
from trainprobe_client.sending.migrating import add_times
from trainprobe_common.protocol import EventBatch, Segment, SegmentStart
from trainprobe_common.schemas import Metrics

log = logging.getLogger(__name__)
FORMAT = 2
# Sent batches are kept up to this size, to send again if the server is restored from a backup.
_KEPT_BYTES = 16_000_000
# The file starts with this fixed-width count, which can be overwritten even on a full disk.
_UNSAVED = b'{"unsaved":%15d,'


class Header(BaseModel):
    format: int = Field(FORMAT, le=FORMAT)
    url: str
    #: Either a segment to open, or an attempt that a worker was assigned, with its token.
    attempt: SegmentStart | Segment = Field(alias="start")
    #: The number of unsent points that could not be written to disk.
    unsaved: int = Field(0, exclude=True)


class Spool:
    """A JSON Lines file of a header and then batches, locked while its process is alive.

    Batches that cannot be written wait in memory until the disk has room again.
    """

    def __init__(self, header: Header, path: Path | None = None) -> None:
        from filelock import FileLock  # slow to import, and a launched job has no spool

        self.header, self.is_closed = header, False
        self._path = path
        self._file_lock = path and FileLock(path.with_suffix(".lock"), thread_local=False)
        self._file: IO[bytes] | None = None
        self._overflow: deque[tuple[bytes, int]] = deque()
        self._mutex = threading.RLock()
        # File offsets of the first batch, the first unacknowledged batch, and the end.
        self._first = self._next = self._end = 0
        self._has_warned = False

    @classmethod
    def create(cls, header: Header, folder: Path) -> Self:
        path = folder / f"{header.attempt.run_id}-{uuid.uuid4().hex}.jsonl"
        spool = cls(header, path)
        line = _UNSAVED % 0 + header.model_dump_json(by_alias=True).encode()[1:] + b"\n"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool._acquire()
            path.touch(0o600)
            path.write_bytes(line)
            spool._open(len(line))
        except OSError as error:
            spool._warn(error)
            with contextlib.suppress(OSError):
                path.unlink()
        return spool

    @classmethod
    def abandoned(cls, folder: Path, run_id: str = "*") -> Iterator[Self]:
        """Yield the spools of dead processes, oldest first. Ranks other than 0 come last."""
        from filelock import Timeout

        found = []
        for path in folder.glob(f"{run_id}-*.jsonl"):
            try:
                header, first = _read_header(path)
                sort_key = False, path.stat().st_mtime
                if isinstance(start := header.attempt, SegmentStart):
                    sort_key = start.rank > 0, start.began_at or sort_key[1]
                found.append((sort_key, cls(header, path), first))
            except (Timeout, FileNotFoundError):  # its process is alive, or it was just sent
                continue
            except OSError as error:
                log.warning("trainprobe cannot read %s, and leaves it for later: %s", path, error)
            except ValidationError:
                log.warning("%s is not a spool file that this trainprobe can read", path)
        for _, spool, first in sorted(found, key=lambda each: each[0]):
            try:
                spool._acquire()
                spool._open(first)
            except (Timeout, FileNotFoundError):  # its process is alive, or it was just sent
                spool.close(delete=False)
            else:
                yield spool

    @property
    def has_unsent(self) -> bool:
        return not self.is_closed and (self._next < self._end or bool(self._overflow))

    def append(self, batch: EventBatch) -> None:
        points = sum(event.count for event in batch.events if isinstance(event, Rows | Metrics))
        line = batch.model_dump_json().encode() + b"\n"
        with self._mutex:
            if not self.is_closed:
                self._overflow.append((line, points))
                self._save_overflow(self.header.unsaved + points)

    def peek(self, size: int) -> list[bytes]:
        """Return the oldest unacknowledged batches that fit in `size` bytes, and at least one."""
        with self._mutex:
            if not self.has_unsent:
                return []
            if self._file is None or self._next == self._end:
                return _take_lines(iter(line for line, _ in self._overflow), size)
            self._file.seek(self._next)
            reader = io.BufferedReader(self._file)  # type: ignore[type-var]
            try:
                return _take_lines(iter(reader), size)
            finally:
                reader.detach()

    def acknowledge(self, lines: list[bytes]) -> None:
        """Mark lines from `peek` as received by the server."""
        with self._mutex:
            unsaved = self.header.unsaved
            for line in lines if not self.is_closed else ():
                if self._next < self._end:
                    self._next += len(line)
                else:
                    unsaved -= self._overflow.popleft()[1]
            wants_room = self._end > _KEPT_BYTES or self._overflow
            if self._file and wants_room and self._next == self._end:
                with contextlib.suppress(OSError):
                    self._next = self._end = self._file.truncate(self._first)
            self._save_overflow(unsaved)

    def rewind(self) -> None:
        """Mark every batch that is still in the file as unsent."""
        with self._mutex:
            self._next = self._first

    def close(self, *, delete: bool) -> None:
        with self._mutex:
            if self.is_closed:
                return
            if not delete:
                self._save_overflow(self.header.unsaved)
            self.is_closed = True
            if self._file:
                self._file.close()
            self._file = None
            if self._path and self._file_lock and self._file_lock.is_locked:
                if delete or not self._path.exists():
                    self._path.unlink(missing_ok=True)
                    Path(self._file_lock.lock_file).unlink(missing_ok=True)
                self._file_lock.release()

    def _acquire(self) -> None:
        assert self._file_lock
        self._file_lock.acquire(blocking=False)

    def _open(self, first: int) -> None:
        assert self._path
        self._file = self._path.open("r+b", buffering=0)
        self._first = self._next = first
        self._end = self._file.seek(0, io.SEEK_END)

    def _save_overflow(self, unsaved: int) -> None:
        while self._file and self._overflow and self._write(self._file, self._overflow[0][0]):
            unsaved -= self._overflow.popleft()[1]
        if self._file and unsaved != self.header.unsaved:
            with contextlib.suppress(OSError):
                self._file.seek(0)
                self._file.write(_UNSAVED % unsaved)
        self.header.unsaved = unsaved

    def _write(self, file: IO[bytes], line: bytes) -> bool:
        try:
            file.seek(self._end)
            if file.write(line) != len(line):
                raise OSError("the disk is full")
        except OSError as error:
            self._warn(error)
            with contextlib.suppress(OSError):
                file.truncate(self._end)
            return False
        self._end += len(line)
        return True

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            log.warning("trainprobe cannot write its spool, so points wait in memory: %s", error)
        self._has_warned = True


def _read_header(path: Path) -> tuple[Header, int]:
    """Return the header and its length in bytes. An older format is upgraded first."""
    with path.open("rb") as file:
        header = Header.model_validate_json(line := file.readline())
    if isinstance(header.attempt, SegmentStart) and header.attempt.began_at is None:
        add_times(path)
        return _read_header(path)
    return header, len(line)


def _take_lines(lines: Iterator[bytes], size: int) -> list[bytes]:
    """Take the lines that fit in `size` bytes, and at least one."""
    taken: list[bytes] = []
    for line in lines:
        if (size := size - len(line)) < 0 and taken:
            break
        taken.append(line)
    return taken
