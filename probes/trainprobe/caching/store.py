"""A file cache that any number of processes can share. Any failure in it is a cache miss."""

import contextlib
import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from trainprobe.errors import OptionError
from trainprobe.home import data_folder

DEFAULT_GIGABYTES = 10.0
_ENTRY, _DRAFT = ".entry", ".draft"
_ABANDONED_SECONDS = 3600
Content = TypeVar("Content")


class CacheEntry(NamedTuple):
    key: str
    checksum: str
    path: Path
    size: int
    used_at: float


class Cache:
    """A folder of entries, from which the least recently used are evicted.

    An entry is one file, `KEY.CHECKSUM.entry`, created by an atomic rename, so there is no index to
    lock or to keep consistent. A file's modification time is the time of its last use.

    Work on data that is too large to hash is reused only within one `scope`, such as a job's id.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, scope: str = "") -> None:
        self.scope = scope or uuid.uuid4().hex
        self.folder = Path(folder or data_folder() / "cache").absolute()
        setting = os.environ.get("TRAINPROBE_CACHE_GB") or DEFAULT_GIGABYTES
        try:
            self.capacity = int(float(setting) * 1e9)
        except (ValueError, OverflowError):
            raise OptionError(f"TRAINPROBE_CACHE_GB is {setting!r}. Set it to a number.") from None

    def entries(self, prefix: str = "") -> list[CacheEntry]:
        """List the entries, the most recently used first."""
        found = []
        for path, status in self._files(f"{prefix}*{_ENTRY}"):
            key, _, checksum = path.stem.rpartition(".")
            found.append(CacheEntry(key, checksum, path, status.st_size, status.st_mtime))
        return sorted(found, key=lambda entry: entry.used_at, reverse=True)

    def get(self, key: str, read: Callable[[IO[bytes]], Content]) -> Content | None:
        for entry in self.entries(f"{key}."):
            try:
                with entry.path.open("rb") as file:
                    if _checksum(file) == entry.checksum:
                        file.seek(0)
                        content = read(file)
                        _touch(entry.path)
                        return content
            except Exception:  # whatever is wrong with the file, the work can be done again
                pass
            _remove(entry.path)
        return None

    def put(self, key: str, write: Callable[[IO[bytes]], object]) -> None:
        draft = None
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, suffix=_DRAFT, delete=False) as file:
                draft = Path(file.name)
                write(file)
                fits = file.seek(0, os.SEEK_END) <= self.capacity
                file.seek(0)
                checksum = _checksum(file.file)
            if fits:
                _touch(draft.replace(self.folder / f"{key}.{checksum}{_ENTRY}"))
                self._evict()
        except (OSError, RuntimeError):  # torch reports a full disk as a RuntimeError
            pass
        finally:
            if draft:
                _remove(draft)

    def clear(self) -> None:
        for entry in self.entries():
            _remove(entry.path)

    def _evict(self) -> None:
        total = 0
        for entry in self.entries():
            total += entry.size
            if total > self.capacity:
                _remove(entry.path)
        for path, status in self._files(f"*{_DRAFT}"):
            if status.st_mtime < time.time() - _ABANDONED_SECONDS:
                _remove(path)

    def _files(self, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
        with contextlib.suppress(OSError):
            for path in self.folder.glob(pattern):
                with contextlib.suppress(OSError):  # another process may have evicted it
                    yield path, path.stat()


def _checksum(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _touch(path: Path) -> None:
    # The file system's clock is too coarse to order uses in quick succession.
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
