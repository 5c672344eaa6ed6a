"""What every importer shares: sending only what is new, and counting what was sent.

A run is imported in parts, such as one for each event file. For each part the server stores a
bookmark, which records how far the importer has read.
"""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trainprobe import OptionError
from trainprobe.hook.capture.media import Histogram, MediaItem
from trainprobe.hook.capture.media_log import describe
from trainprobe.reporting.events import Progress
from trainprobe_client.capture.metrics import MAX_METRICS, Tables, as_event, metric_name
from trainprobe_client.files.downloading import latest_files
from trainprobe_client.files.uploading import Uploader, files_in
from trainprobe_client.transport import Transport
from trainprobe_common.errors import Refused
from trainprobe_common.imports import ImportBatch, Imported
from trainprobe_common.schemas import checked
from trainprobe_common.stored_files import FileChanges, NewFile, StoredFile, check_name

# A point takes at most 75 bytes of JSON, so these stay well within the limit on a request.
_POINTS_PER_BATCH = 50_000
_FILES_PER_BATCH, _BYTES_PER_BATCH = 500, 32_000_000
_STATUSES = {409: "taken", 410: "deleted"}
# A file written this long before its import is taken as unchanged. The margin allows for a long
# upload and for clocks that differ.
_SETTLED_SECONDS = 3600


class SourceFile(NamedTuple):
    name: str
    size: int | None
    #: Returns a context manager that provides a local path to read.
    fetch: Callable[[], AbstractContextManager[Path]]
    #: The modification time, or 0 if it is unknown.
    modified: float = 0

    def may_differ_from(self, stored: StoredFile) -> bool:
        """Compare times as well as sizes, since a rewritten checkpoint keeps its size."""
        is_recent = self.modified > stored.saved_at.timestamp() - _SETTLED_SECONDS
        return is_recent or self.size not in (None, stored.size)


def local_files(folder: Path, prefix: str = "") -> Iterator[SourceFile]:
    return (local_file(folder / name, prefix + name) for name in sorted(files_in(folder)))


def local_file(path: Path, name: str) -> SourceFile:
    status = path.stat()
    return SourceFile(name, status.st_size, lambda: nullcontext(path), status.st_mtime)


def digest(*facts: object) -> str:
    """Hash the values. The result also serves as the id of a run that has no usable id."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


@dataclass(kw_only=True)
class Import:
    """One run of `trainprobe import`: its options, and the counts of what it has imported."""

    transport: Transport
    project: str | None
    with_files: bool = False
    #: Whether to import again the runs that were deleted on this server.
    with_deleted: bool = False
    on_progress: Callable[[Progress], None] = lambda _: None

    runs: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    points: int = 0
    files: int = 0
    #: Images, histograms and the like.
    media: int = 0
    #: The number of skipped items of each kind.
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    #: A message for each run that could not be imported completely.
    failures: list[str] = field(default_factory=list)
    _ids: dict[str, str] = field(default_factory=dict)

    def target_id(self, run_id: str, *, in_project: str | None = None) -> str:
        """Return the id that a run has on this server.

        The id does not depend on the project, so no run is imported twice. The exception is
        `in_project`, which is used if the run was imported under that id, or if `run_id` belongs to
        a run that was not imported.
        """
        if run_id not in self._ids:
            chosen = run_id
            if in_project and (
                self._status(in_project) != "absent" or self._status(run_id) == "taken"
            ):
                chosen = in_project
            while self.with_deleted and self._status(chosen) == "deleted":
                chosen = digest(chosen)
            self._ids[run_id] = chosen
        return self._ids[run_id]

    def bookmarks(self, run_id: str) -> dict[str, dict[str, Any]]:
        """Count the run as seen, and return the bookmark of each part that is already imported."""
        found = self._fetch_bookmarks(run_id)
        self.runs.add(run_id)
        return found

    def _fetch_bookmarks(self, run_id: str) -> dict[str, dict[str, Any]]:
        response = self.transport.request("GET", f"/imports/{run_id}")
        return Imported.model_validate_json(response.content).bookmarks

    def _status(self, run_id: str) -> str:
        try:
            return "imported" if self._fetch_bookmarks(run_id) else "absent"
        except Refused as refusal:
            if refusal.status not in _STATUSES:
                raise
            return _STATUSES[refusal.status]

    def add_files(self, run_id: str, files: Iterable[SourceFile]) -> None:
        """Upload the files that are new or have changed."""
        existing = {file.path: file for file in latest_files(self.transport, run_id, pieces=True)}
        uploader, new = Uploader(self.transport, run_id), list[NewFile]()

        def commit() -> None:
            uploader.commit(FileChanges(add=new))
            self.files += len(new)
            self.changed.add(run_id)
            new.clear()

        for file in files:
            if (stored := existing.get(file.name)) and not file.may_differ_from(stored):
                continue
            try:
                check_name(file.name)
            except ValueError:
                self.left_out["file with an unusable name"] += 1
                continue
            with file.fetch() as path:
                pieces = uploader.send(path)
            if stored and stored.pieces == pieces:
                continue
            new.append(NewFile(path=file.name, pieces=pieces))
            if len(new) >= _FILES_PER_BATCH or len(pieces) > 1:
                commit()
        if new:
            commit()

    def show_progress(self, fraction: float, name: str) -> None:
        self.on_progress(Progress(done=round(1000 * min(fraction, 1)), total=1000, label=name))

    @contextmanager
    def isolating_errors(self, name: str, unreadable: type[Exception] = OSError) -> Iterator[None]:
        """Record an error in one run as a failure, so that the other runs are still imported."""
        try:
            yield
        except Refused as refusal:
            if refusal.status == 401 or (refusal.status in (403, 404) and not self.runs):
                raise  # every other run would fail in the same way
            if refusal.status == 410:
                self.left_out["run that was deleted here, which --deleted brings back"] += 1
            else:
                self.failures.append(f"{name}: {refusal}")
        except (OSError, OptionError, unreadable) as error:
            self.failures.append(f"{name}: {error}")


class PartWriter:
    """Buffers the new points and media of one part of a run, and sends them in batches."""

    def __init__(self, job: Import, run_id: str, part: str, bookmark: dict[str, Any]) -> None:
        self._job, self._run_id, self._part, self._bookmark = job, run_id, part, bookmark
        self._names: dict[str, str] = {}
        self._clear()

    @property
    def is_full(self) -> bool:
        has_files = len(self._files) >= _FILES_PER_BATCH or self._bytes >= _BYTES_PER_BATCH
        return has_files or self._count + self._numbers >= _POINTS_PER_BATCH

    def register(self, key: str) -> bool:
        """Register the metric if the run has room for it, and return whether it does."""
        if key not in self._names and len(self._names) < MAX_METRICS:
            self._names[key] = metric_name(key)
        return key in self._names

    def add(self, key: str, step: float, at: float, value: float) -> None:
        if name := self._names.get(key) or (self.register(key) and self._names[key]):
            self._tables.setdefault(name, []).append((step, at, value))
            self._count += 1
        else:
            self._job.left_out[f"point past a run's first {MAX_METRICS:,} metrics"] += 1

    def add_media(self, key: str, step: float, media: MediaItem, index: int = 0) -> None:
        """Buffer one media item. `index` is its position in a list that was logged as one value."""
        description = describe(key, media, step, index)
        if isinstance(media, Histogram):
            self._histograms.append(description)
            self._numbers += len(description["counts"])
        else:
            self._files.append((description, content := media.encode()))
            self._bytes += len(content)

    def send(self, bookmark: dict[str, Any], **fields: Any) -> None:
        """Send the buffer together with the new bookmark. `fields` are those of `ImportBatch`."""
        if self._files:
            if not self._bookmark:  # the run must exist before its files
                self._post({"begun": True}, fields)
            self._send_files()  # before the bookmark moves; a repeated file is stored once
        metrics = as_event(self._tables) if self._tables else None
        self._post(bookmark, fields | {"metrics": metrics, "histograms": self._histograms})
        self._job.points += self._count
        self._job.media += len(self._files) + len(self._histograms)
        self._job.changed.add(self._run_id)
        self._clear()

    def _clear(self) -> None:
        self._tables: Tables = {}
        self._histograms: list[dict[str, Any]] = []
        self._files: list[tuple[dict[str, Any], bytes]] = []
        self._count = self._numbers = self._bytes = 0

    def _post(self, bookmark: dict[str, Any], fields: dict[str, Any]) -> None:
        position = {"part": self._part, "before": self._bookmark, "after": bookmark}
        batch = checked(ImportBatch, fields | position)
        self._job.transport.request("POST", f"/imports/{self._run_id}", batch, timeout=120)
        self._bookmark = bookmark

    def _send_files(self) -> None:
        uploader = Uploader(self._job.transport, self._run_id)
        files = [
            NewFile(**description, pieces=uploader.send_opened(io.BytesIO(content), is_new=True))
            for description, content in self._files
        ]
        uploader.commit(FileChanges(add=files))
