"""A tracked segment's batches on disk, from before they are sent until the server has them."""

import contextlib
import io
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from trainprobe.home import data_folder
from trainprobe_common.protocol import EventBatch, SegmentStart

log = logging.getLogger(__name__)
_TRIM_BYTES = 1_000_000


class Header(BaseModel):
    url: str
    start: SegmentStart


class Spool:
    """A file of lines of JSON: a header, then batches. Its lock says that its process lives."""

    def __init__(self, header: Header, path: Path) -> None:
        self.header, self._path = header, path
        self._owner = FileLock(path.with_suffix(".lock"), thread_local=False)
        self._file: IO[bytes] = io.BytesIO()
        self._turn = threading.Lock()
        self._first = self._next = 0

    @classmethod
    def create(cls, header: Header) -> Self:
        spool = cls(
            header, data_folder() / "spool" / f"{header.start.run_id}-{header.start.id}.jsonl"
        )
        try:
            spool._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool._owner.acquire(blocking=False)
            spool._file = spool._path.open("w+b", buffering=0)
        except OSError as error:
            log.warning("trainprobe keeps unsent points in memory only: %s", error)
        spool._write(line := header.model_dump_json().encode() + b"\n")
        spool._first = spool._next = len(line)
        return spool

    @classmethod
    def abandoned(cls, run_id: str = "*") -> Iterator[Self]:
        """What dead processes left, in the order in which they wrote."""
        stamped = []
        for path in (data_folder() / "spool").glob(f"{run_id}-*.jsonl"):
            with contextlib.suppress(OSError):
                stamped.append((path.stat().st_mtime, path))
        for _, path in sorted(stamped):
            try:
                with path.open("rb") as file:
                    spool = cls(Header.model_validate_json(line := file.readline()), path)
                spool._owner.acquire(blocking=False)
                spool._file = path.open("r+b", buffering=0)
            except (Timeout, FileNotFoundError):  # alive, or sent just now
                continue
            except ValidationError:
                log.warning("%s is no spool file that this trainprobe can read", path)
                continue
            spool._first = spool._next = len(line)
            yield spool

    def append(self, batch: EventBatch) -> None:
        with self._turn:
            self._write(batch.model_dump_json().encode() + b"\n")

    def peek(self, size: int) -> list[bytes]:
        """The oldest batches that are not done with: those in `size` bytes, or else one.

        A line that a crash cut short is no batch.
        """
        with self._turn:
            self._file.seek(self._next)
            lines = self._file.read(size)
            if b"\n" not in lines:
                while b"\n" not in lines and (more := self._file.read(len(lines))):
                    lines += more
                lines = lines[: lines.find(b"\n") + 1]
        return lines[: lines.rfind(b"\n") + 1].splitlines(keepends=True)

    def done_with(self, line: bytes) -> None:
        with self._turn:
            self._next += len(line)
            if self._next > _TRIM_BYTES and self._next == self._file.seek(0, io.SEEK_END):
                self._next = self._file.truncate(self._first)

    def close(self, *, delete: bool) -> None:
        self._file.close()
        if delete and self._owner.is_locked:
            self._path.unlink(missing_ok=True)
            Path(self._owner.lock_file).unlink(missing_ok=True)
        self._owner.release()

    def _write(self, line: bytes) -> None:
        end = self._file.seek(0, io.SEEK_END)
        try:
            if self._file.write(line) != len(line):
                raise OSError("the disk is full")
        except OSError as error:
            log.warning("trainprobe keeps unsent points in memory only from now on: %s", error)
            self._file.seek(0)
            with self._file as disk:
                self._file = io.BytesIO(disk.read(end))
            self._write(line)
