"""What every importer shares: sending what is new, and keeping count."""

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
from trainprobe.hook.capture.media import Histogram, Media
from trainprobe.hook.capture.media_log import describe
from trainprobe.reporting.events import Progress
from trainprobe_client.capture.metrics import MOST_METRICS, Tables, as_event, metric_name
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
# Allows for a long upload, and for clocks that differ.
_SETTLED_SECONDS = 3600


class SourceFile(NamedTuple):
    name: str
    size: int | None
    #: Gives a path at which it can be read meanwhile.
    fetch: Callable[[], AbstractContextManager[Path]]
    #: When it was last written, if that is known.
    modified: float = 0

    def may_differ_from(self, stored: StoredFile) -> bool:
        """A checkpoint that is written again keeps its size."""
        is_recent = self.modified > stored.saved_at.timestamp() - _SETTLED_SECONDS
        return is_recent or self.size not in (None, stored.size)


def local_files(folder: Path, prefix: str = "") -> Iterator[SourceFile]:
    return (local_file(folder / name, prefix + name) for name in sorted(files_in(folder)))


def local_file(path: Path, name: str) -> SourceFile:
    status = path.stat()
    return SourceFile(name, status.st_size, lambda: nullcontext(path), status.st_mtime)


def digest(*facts: object) -> str:
    """Also the id of a run that has none of its own."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


@dataclass(kw_only=True)
class Import:
    """One import: where it goes, and what has come of it."""

    transport: Transport
    project: str | None
    with_files: bool = False
    #: Whether to bring back runs that were deleted here.
    with_deleted: bool = False
    on_progress: Callable[[Progress], None] = lambda _: None

    runs: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    points: int = 0
    files: int = 0
    #: Images, histograms and the like.
    media: int = 0
    #: How many of each kind of thing that has no place here.
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    #: A sentence for each run that is not whole.
    failures: list[str] = field(default_factory=list)
    _ids: dict[str, str] = field(default_factory=dict)

    def id_here(self, run_id: str, *, in_project: str | None = None) -> str:
        """Under which id a run is imported. It is the same whatever the project, so none comes
        twice. `in_project` is for one that is here under that id, or whose own is taken."""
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
        found = self._ask(run_id)
        self.runs.add(run_id)
        return found

    def _ask(self, run_id: str) -> dict[str, dict[str, Any]]:
        answer = self.transport.request("GET", f"/imports/{run_id}")
        return Imported.model_validate_json(answer.content).bookmarks

    def _status(self, run_id: str) -> str:
        try:
            return "here" if self._ask(run_id) else "absent"
        except Refused as refusal:
            if refusal.status not in _STATUSES:
                raise
            return _STATUSES[refusal.status]

    def add_files(self, run_id: str, files: Iterable[SourceFile]) -> None:
        """Those that are new, or have changed."""
        here = {file.path: file for file in latest_files(self.transport, run_id, pieces=True)}
        uploader, new = Uploader(self.transport, run_id), list[NewFile]()

        def commit() -> None:
            uploader.commit(FileChanges(add=new))
            self.files += len(new)
            self.changed.add(run_id)
            new.clear()

        for file in files:
            if (stored := here.get(file.name)) and not file.may_differ_from(stored):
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

    def show(self, share: float, name: str) -> None:
        self.on_progress(Progress(done=round(1000 * min(share, 1)), total=1000, label=name))

    @contextmanager
    def one_run(self, name: str, unreadable: type[Exception] = OSError) -> Iterator[None]:
        """A run that cannot be read, or that the server refuses, does not hold up the others."""
        try:
            yield
        except Refused as refusal:
            if refusal.status == 401 or (refusal.status in (403, 404) and not self.runs):
                raise  # so it would go with every run
            if refusal.status == 410:
                self.left_out["run that was deleted here, which --deleted brings back"] += 1
            else:
                self.failures.append(f"{name}: {refusal}")
        except (OSError, OptionError, unreadable) as error:
            self.failures.append(f"{name}: {error}")


class PartWriter:
    """Gathers the new points and media of one part of a run, and sends them a batch at a time."""

    def __init__(self, job: Import, run_id: str, part: str, bookmark: dict[str, Any]) -> None:
        self._job, self._run_id, self._part, self._bookmark = job, run_id, part, bookmark
        self._names: dict[str, str] = {}
        self._clear()

    @property
    def is_full(self) -> bool:
        has_files = len(self._files) >= _FILES_PER_BATCH or self._bytes >= _BYTES_PER_BATCH
        return has_files or self._count + self._numbers >= _POINTS_PER_BATCH

    def admits(self, key: str) -> bool:
        """Whether the run has room for this metric."""
        if key not in self._names and len(self._names) < MOST_METRICS:
            self._names[key] = metric_name(key)
        return key in self._names

    def add(self, key: str, step: float, at: float, value: float) -> None:
        if name := self._names.get(key) or (self.admits(key) and self._names[key]):
            self._tables.setdefault(name, []).append((step, at, value))
            self._count += 1
        else:
            self._job.left_out[f"point past a run's first {MOST_METRICS:,} metrics"] += 1

    def add_media(self, key: str, step: float, media: Media, place: int = 0) -> None:
        """`place` is its index in a list that was logged as one value."""
        about = describe(key, media, step, place)
        if isinstance(media, Histogram):
            self._histograms.append(about)
            self._numbers += len(about["counts"])
        else:
            self._files.append((about, content := media.encode()))
            self._bytes += len(content)

    def send(self, bookmark: dict[str, Any], **fields: Any) -> None:
        """`fields` are those of `ImportBatch`."""
        if self._files:
            if not self._bookmark:  # files need their run
                self._post({"begun": True}, fields)
            self._send_files()  # before the bookmark passes them. A repeat is stored once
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
        place = {"part": self._part, "before": self._bookmark, "after": bookmark}
        batch = checked(ImportBatch, fields | place)
        self._job.transport.request("POST", f"/imports/{self._run_id}", batch, timeout=120)
        self._bookmark = bookmark

    def _send_files(self) -> None:
        uploader = Uploader(self._job.transport, self._run_id)
        files = [
            NewFile(**about, pieces=uploader.send_opened(io.BytesIO(content), is_new=True))
            for about, content in self._files
        ]
        uploader.commit(FileChanges(add=files))
