"""Fetching files piece by piece, each checked against its SHA-256."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import TypeAdapter

from trainprobe.errors import suggest
from trainprobe.reporting.events import Progress
from trainprobe_client.transport import Transport, run_path
from trainprobe_common import limits
from trainprobe_common.errors import ClientError
from trainprobe_common.stored_files import StoredFile

OnProgress = Callable[[Progress], None]
THREADS = 3
_PIECE_SECONDS = 120


def latest_files(transport: Transport, run_id: str, *, pieces: bool = False) -> list[StoredFile]:
    answer = transport.request("GET", run_path(run_id, "/files"), params={"pieces": pieces})
    every = TypeAdapter(list[StoredFile]).validate_json(answer.content)
    return list({file.path: file for file in every}.values())


def download(
    transport: Transport, run_id: str, path: str, to: Path, on_progress: OnProgress | None = None
) -> Path:
    """`path` is a file, a folder, or empty for everything. Gives where it now lies."""
    path, stored = path.strip("/"), latest_files(transport, run_id, pieces=True)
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
    done, total = 0, max(1, sum(file.size for file, _ in places))
    for file, place in places:

        def note(length: int, label: str = file.path) -> None:
            nonlocal done
            done += length
            if on_progress:
                on_progress(Progress(done=done, total=total, label=f"Fetching {label}"))

        _fetch(transport, run_id, file, place, note)
    return to


def _fetch(
    transport: Transport, run_id: str, file: StoredFile, to: Path, note: Callable[[int], None]
) -> None:
    """What a try that was cut short left is checked, and kept."""
    to.parent.mkdir(parents=True, exist_ok=True)
    draft = to.with_name(f".{hashlib.sha256(to.name.encode()).hexdigest()[:16]}.partial")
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
                raise ClientError(
                    f"{file.path} fails its checksum. Try again; if it still does, the server's "
                    "storage is damaged, and the file must come from a backup."
                )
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
