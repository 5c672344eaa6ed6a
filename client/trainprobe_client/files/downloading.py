"""Download files piece by piece, and check each piece against its SHA-256."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from trainprobe.errors import suggest
from trainprobe.reporting.events import Progress
from trainprobe.words import some_of
from trainprobe_client.transport import Transport, run_path
from trainprobe_common import limits
from trainprobe_common.errors import ClientError
from trainprobe_common.stored_files import (
    INTERNAL,
    SMALL_BYTES,
    PieceList,
    StoredFile,
    is_request_full,
    split_pieces,
)

OnProgress = Callable[[Progress], None]
THREADS = 3
_TIMEOUT_SECONDS = 120
_DAMAGED = (
    "fails its checksum. Try again; if it still does, the server's storage is damaged, and the "
    "file must come from a backup."
)


def latest_files(
    transport: Transport, run_id: str, *, pieces: bool = False, internal: bool = False
) -> list[StoredFile]:
    """List the latest version of each of a run's files."""
    query = {"pieces": pieces, "internal": internal}
    response = transport.request("GET", run_path(run_id, "/files"), params=query)
    versions = TypeAdapter(list[StoredFile]).validate_json(response.content)
    return list({file.path: file for file in versions}.values())


def download(
    transport: Transport,
    run_id: str,
    path: str,
    to: Path,
    on_progress: OnProgress | None = None,
    *,
    force: bool = False,
) -> Path:
    """Download a file, a folder, or everything if `path` is empty. Return the local path."""
    path = path.strip("/")
    stored = latest_files(transport, run_id, pieces=True, internal=f"{path}/".startswith(INTERNAL))
    if matches := [file for file in stored if file.path == path]:
        to = to / Path(path).name if to.is_dir() else to
        targets = [(matches[0], to)]
    else:
        prefix = f"{path}/" if path else ""
        inside = (file for file in stored if file.path.startswith(prefix))
        targets = [(file, to / file.path) for file in inside]
        if path and not targets:
            hint = suggest(path, [file.path for file in stored[:1000]])
            raise ClientError(f"Run {run_id} has no file or folder `{path}`. {hint}")
        to /= path
    if not force and (changed := [local for file, local in targets if _differs(local, file)]):
        raise ClientError(
            f"Nothing was downloaded, because it would overwrite {some_of(changed)} with different "
            "content. Download to another place, or overwrite with --force (`force=True`)."
        )
    fetch(transport, run_id, targets, on_progress)
    return to


def _differs(local: Path, stored: StoredFile) -> bool:
    """Return whether there is a local file, and its content is not that of the stored one."""
    if not local.is_file():
        return False
    with local.open("rb") as file:
        return local.stat().st_size != stored.size or any(
            hashlib.sha256(file.read(limits.PIECE_BYTES)).hexdigest() != digest
            for digest in stored.pieces
        )


def fetch(
    transport: Transport,
    run_id: str,
    targets: Sequence[tuple[StoredFile, Path]],
    on_progress: OnProgress | None = None,
) -> None:
    """Download each stored file to the local path that is paired with it."""
    done, total = 0, max(1, sum(file.size for file, _ in targets))

    def report_progress(label: str, length: int) -> None:
        nonlocal done
        done += length
        if on_progress:
            on_progress(Progress(done=done, total=total, label=f"Fetching {label}"))

    for group in _group_by_request(each for each in targets if 0 < each[0].size <= SMALL_BYTES):
        _fetch_small(transport, run_id, group)
        report_progress(group[-1][0].path, sum(file.size for file, _ in group))
    for file, target in targets:
        if not 0 < file.size <= SMALL_BYTES:
            _fetch_large(transport, run_id, file, target, partial(report_progress, file.path))


def _group_by_request(
    small: Iterable[tuple[StoredFile, Path]],
) -> Iterator[list[tuple[StoredFile, Path]]]:
    """Split small files into groups that each fit in one request."""
    group, size = [], 0
    for file, target in small:
        group.append((file, target))
        if is_request_full(len(group), size := size + file.size):
            yield group
            group, size = [], 0
    if group:
        yield group


def _fetch_small(transport: Transport, run_id: str, group: list[tuple[StoredFile, Path]]) -> None:
    wanted = PieceList(digests=[file.pieces[0] for file, _ in group])
    path = run_path(run_id, "/pieces/read")
    try:
        contents = split_pieces(
            transport.request("POST", path, wanted, timeout=_TIMEOUT_SECONDS).content
        )
    except ValueError:
        raise ClientError(f"{group[0][0].path}, or a file sent with it, {_DAMAGED}") from None
    for file, target in group:
        _partial_path(target).write_bytes(contents[file.pieces[0]])
        _partial_path(target).replace(target)


def _partial_path(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.partial")


def _fetch_large(
    transport: Transport,
    run_id: str,
    file: StoredFile,
    to: Path,
    report_progress: Callable[[int], None],
) -> None:
    """Download one file. Pieces left by an interrupted download are reused if they are intact."""
    partial_file = _partial_path(to)
    partial_file.touch()
    existing_bytes, lock = partial_file.stat().st_size, threading.Lock()
    with partial_file.open("r+b") as output, ThreadPoolExecutor(THREADS) as threads:

        def fetch_piece(offset: int, digest: str) -> int:
            length = min(limits.PIECE_BYTES, file.size - offset)
            if offset + length <= existing_bytes:
                with lock:
                    output.seek(offset)
                    content = output.read(length)
                if hashlib.sha256(content).hexdigest() == digest:
                    return length
            path = run_path(run_id, f"/pieces/{digest}")
            content = transport.request("GET", path, timeout=_TIMEOUT_SECONDS).content
            if hashlib.sha256(content).hexdigest() != digest:
                raise ClientError(f"{file.path} {_DAMAGED}")
            with lock:
                output.seek(offset)
                output.write(content)
            return length

        try:
            offsets = range(0, file.size, limits.PIECE_BYTES)
            for length in threads.map(fetch_piece, offsets, file.pieces):
                report_progress(length)
        finally:
            threads.shutdown(cancel_futures=True)
        output.truncate(file.size)
    partial_file.replace(to)
