"""Sending files piece by piece. A piece that the server has, from any try, is not sent again."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from trainprobe_client.transport import Transport, run_path
from trainprobe_common import limits
from trainprobe_common.stored_files import FileChanges

#: Applies a function to each piece's offset, in order: `map`, or a thread pool's.
Mapper = Callable[[Callable[[int], str], Iterable[int]], Iterator[str]]
_PIECE_SECONDS = 120


class Signature(NamedTuple):
    """It changes when the file does."""

    inode: int
    size: int
    modified: float

    @classmethod
    def of(cls, status: os.stat_result) -> "Signature":
        return cls(status.st_ino, status.st_size, status.st_mtime)


def files_in(folder: Path) -> dict[str, Signature]:
    """By relative name. A link counts only if it leads to a file inside the folder."""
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
    """For one round of files. With an `owner`, it reads no file of another user's."""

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

    def send(self, file: Path, *, may_grow: bool = False) -> tuple[list[str], Signature] | None:
        """The file's pieces, and what it was. `None` if it changed meanwhile, or is gone."""
        try:
            opened = file.open("rb")
        except FileNotFoundError:
            return None
        with opened:
            before, known, turn = os.fstat(opened.fileno()), self._known, threading.Lock()
            if self._owner not in (None, before.st_uid):
                raise PermissionError(f"{file.name} is not the job's own file")

            def send_piece(offset: int) -> str:
                with turn:
                    opened.seek(offset)
                    content = opened.read(min(limits.PIECE_BYTES, before.st_size - offset))
                digest = hashlib.sha256(content).hexdigest()
                if digest not in known:
                    path = run_path(self._run_id, f"/pieces/{digest}")
                    self._transport.request("PUT", path, content=content, timeout=_PIECE_SECONDS)
                    known.add(digest)
                self._on_piece()
                return digest

            pieces = list(self._map(send_piece, range(0, before.st_size, limits.PIECE_BYTES)))
            after = os.fstat(opened.fileno())
        has_grown = may_grow and after.st_size > before.st_size
        is_whole = has_grown or Signature.of(after) == Signature.of(before)
        return (pieces, Signature.of(before)) if is_whole else None

    def commit(self, changes: FileChanges) -> None:
        path = run_path(self._run_id, "/files")
        self._transport.request("PATCH", path, changes, timeout=_PIECE_SECONDS)

    @cached_property
    def _known(self) -> set[str]:
        return set(self._transport.request("GET", run_path(self._run_id, "/pieces")).json())
