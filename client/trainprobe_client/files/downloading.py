"""Fetching files piece by piece, each checked against its SHA-256."""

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
from trainprobe_client.transport import Transport, run_path
from trainprobe_common import limits
from trainprobe_common.errors import ClientError
from trainprobe_common.stored_files import (
    INTERNAL,
    SMALL_BYTES,
    PieceList,
    StoredFile,
    is_a_full_request,
    split_pieces,
)

OnProgress = Callable[[Progress], None]
THREADS = 3
_PIECE_SECONDS = 120
_DAMAGED = (
    "fails its checksum. Try again; if it still does, the server's storage is damaged, and the "
    "file must come from a backup."
)


def latest_files(
    transport: Transport, run_id: str, *, pieces: bool = False, internal: bool = False
) -> list[StoredFile]:
    query = {"pieces": pieces, "internal": internal}
    answer = transport.request("GET", run_path(run_id, "/files"), params=query)
    every = TypeAdapter(list[StoredFile]).validate_json(answer.content)
    return list({file.path: file for file in every}.values())


def download(
    transport: Transport, run_id: str, path: str, to: Path, on_progress: OnProgress | None = None
) -> Path:
    """`path` is a file, a folder, or empty for everything. Gives where it now lies."""
    path = path.strip("/")
    stored = latest_files(transport, run_id, pieces=True, internal=f"{path}/".startswith(INTERNAL))
    if same := [file for file in stored if file.path == path]:
        to = to / Path(path).name if to.is_dir() else to
        places = [(same[0], to)]
    else:
        prefix = f"{path}/" if path else ""
        inside = (file for file in stored if file.path.startswith(prefix))
        places = [(file, to / file.path) for file in inside]
        if path and not places:
            hint = suggest(path, [file.path for file in stored[:1000]])
            raise ClientError(f"Run {run_id} has no file or folder `{path}`. {hint}")
        to /= path
    fetch(transport, run_id, places, on_progress)
    return to


def fetch(
    transport: Transport,
    run_id: str,
    places: Sequence[tuple[StoredFile, Path]],
    on_progress: OnProgress | None = None,
) -> None:
    """Write each stored file to its place."""
    done, total = 0, max(1, sum(file.size for file, _ in places))

    def note(label: str, length: int) -> None:
        nonlocal done
        done += length
        if on_progress:
            on_progress(Progress(done=done, total=total, label=f"Fetching {label}"))

    for group in _in_requests(each for each in places if 0 < each[0].size <= SMALL_BYTES):
        _fetch_small(transport, run_id, group)
        note(group[-1][0].path, sum(file.size for file, _ in group))
    for file, place in places:
        if not 0 < file.size <= SMALL_BYTES:
            _fetch(transport, run_id, file, place, partial(note, file.path))


def _in_requests(
    small: Iterable[tuple[StoredFile, Path]],
) -> Iterator[list[tuple[StoredFile, Path]]]:
    group, size = [], 0
    for file, place in small:
        group.append((file, place))
        if is_a_full_request(len(group), size := size + file.size):
            yield group
            group, size = [], 0
    if group:
        yield group


def _fetch_small(transport: Transport, run_id: str, group: list[tuple[StoredFile, Path]]) -> None:
    wanted = PieceList(digests=[file.pieces[0] for file, _ in group])
    path = run_path(run_id, "/pieces/read")
    try:
        contents = split_pieces(
            transport.request("POST", path, wanted, timeout=_PIECE_SECONDS).content
        )
    except ValueError:
        raise ClientError(f"{group[0][0].path}, or a file sent with it, {_DAMAGED}") from None
    for file, place in group:
        _draft_for(place).write_bytes(contents[file.pieces[0]])
        _draft_for(place).replace(place)


def _draft_for(place: Path) -> Path:
    place.parent.mkdir(parents=True, exist_ok=True)
    return place.with_name(f".{hashlib.sha256(os.fsencode(place.name)).hexdigest()[:16]}.partial")


def _fetch(
    transport: Transport, run_id: str, file: StoredFile, to: Path, note: Callable[[int], None]
) -> None:
    """What a try that was cut short left is checked, and kept."""
    draft = _draft_for(to)
    draft.touch()
    had, turn = draft.stat().st_size, threading.Lock()
    with draft.open("r+b") as output, ThreadPoolExecutor(THREADS) as threads:

        def fetch_piece(offset: int, digest: str) -> int:
            length = min(limits.PIECE_BYTES, file.size - offset)
            if offset + length <= had:
                with turn:
                    output.seek(offset)
                    content = output.read(length)
                if hashlib.sha256(content).hexdigest() == digest:
                    return length
            path = run_path(run_id, f"/pieces/{digest}")
            content = transport.request("GET", path, timeout=_PIECE_SECONDS).content
            if hashlib.sha256(content).hexdigest() != digest:
                raise ClientError(f"{file.path} {_DAMAGED}")
            with turn:
                output.seek(offset)
                output.write(content)
            return length

        try:
            offsets = range(0, file.size, limits.PIECE_BYTES)
            for length in threads.map(fetch_piece, offsets, file.pieces):
                note(length)
        finally:
            threads.shutdown(cancel_futures=True)
        output.truncate(file.size)
    draft.replace(to)
