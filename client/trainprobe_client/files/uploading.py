"""Upload files piece by piece, skipping the pieces that the server already has."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from trainprobe_client.transport import Transport, run_path
from trainprobe_common import limits
from trainprobe_common.stored_files import SMALL_BYTES, FileChanges, is_request_full, join_pieces

#: Applies a function to each piece's offset, in order: `map`, or a thread pool's.
Mapper = Callable[[Callable[[int], str], Iterable[int]], Iterator[str]]
_TIMEOUT_SECONDS = 120


class Signature(NamedTuple):
    """The file metadata that shows whether a file has changed."""

    inode: int
    size: int
    modified: float

    @classmethod
    def of(cls, status: os.stat_result) -> "Signature":
        return cls(status.st_ino, status.st_size, status.st_mtime)


def files_in(folder: Path) -> dict[str, Signature]:
    """List a folder's files by relative path. Skip links that lead outside the folder."""
    found, root = {}, folder.resolve()
    for parent, _, names in os.walk(root):
        for file in (Path(parent, name) for name in names):
            try:
                if file.is_file() and (
                    not file.is_symlink() or file.resolve().is_relative_to(root)
                ):
                    found[file.relative_to(root).as_posix()] = Signature.of(file.stat())
            except FileNotFoundError:  # it was deleted just now
                continue
    return found


class Uploader:
    """Uploads one set of files. With an `owner` (a user id), it refuses other users' files."""

    def __init__(
        self,
        transport: Transport,
        run_id: str,
        *,
        mapper: Mapper = map,
        on_piece: Callable[[], None] = lambda: None,
        owner: int | None = None,
    ) -> None:
        self._transport, self._run_id = transport, run_id
        self._map, self._on_piece, self._owner = mapper, on_piece, owner
        self._small: dict[str, bytes] = {}
        self._small_bytes = 0

    def send(self, file: Path, *, is_new: bool = False) -> list[str]:
        """Upload a file and return its pieces' digests. Small files may be held until `commit`."""
        with self.open(file) as opened:
            return self.send_opened(opened, is_new=is_new)

    def send_own(self, file: Path) -> list[str]:
        """Upload a file that this process wrote, without checking its owner."""
        with file.open("rb") as opened:
            return self.send_opened(opened)

    def send_opened(self, opened: IO[bytes], *, is_new: bool = False) -> list[str]:
        """Upload an open file. `is_new` skips fetching the list of the server's pieces."""
        length, lock = opened.seek(0, os.SEEK_END), threading.Lock()
        known = set() if is_new else self._stored_pieces

        def send_piece(offset: int) -> str:
            with lock:
                opened.seek(offset)
                content = opened.read(min(limits.PIECE_BYTES, length - offset))
            digest = hashlib.sha256(content).hexdigest()
            if digest not in known:
                if length <= SMALL_BYTES:
                    self._add_small(digest, content)
                else:
                    self._put(f"/pieces/{digest}", content)
                known.add(digest)
            self._on_piece()
            return digest

        mapper = map if length <= SMALL_BYTES else self._map
        return list(mapper(send_piece, range(0, length, limits.PIECE_BYTES)))

    def check_access(self) -> None:
        """Raise `ClientError` now if the server would refuse the upload."""
        self._stored_pieces  # noqa: B018

    def open(self, file: Path) -> BinaryIO:
        opened = file.open("rb")
        if self._owner is not None and os.fstat(opened.fileno()).st_uid != self._owner:
            opened.close()
            raise PermissionError(f"{file.name} is not the job's own file")
        return opened

    def commit(self, changes: FileChanges) -> None:
        """Send the small files that were held back, and then apply the changes to the run."""
        self._put_small()
        path = run_path(self._run_id, "/files")
        self._transport.request("PATCH", path, changes, timeout=_TIMEOUT_SECONDS)

    def _add_small(self, digest: str, content: bytes) -> None:
        self._small[digest] = content
        self._small_bytes += len(content)
        if is_request_full(len(self._small), self._small_bytes):
            self._put_small()

    def _put_small(self) -> None:
        if self._small:
            self._put("/pieces", join_pieces(self._small))
            self._small, self._small_bytes = {}, 0

    def _put(self, route: str, content: bytes) -> None:
        path = run_path(self._run_id, route)
        self._transport.request("PUT", path, content=content, timeout=_TIMEOUT_SECONDS)

    @cached_property
    def _stored_pieces(self) -> set[str]:
        return set(self._transport.request("GET", run_path(self._run_id, "/pieces")).json())
