"""A folder of event files. As in TensorBoard, each folder that holds some is a run."""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.backend.event_processing.io_wrapper import IsSummaryEventsFile
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

from trainprobe import OptionError
from trainprobe.reporting.wire import storable
from trainprobe.words import size
from trainprobe_client.capture.config import as_settings
from trainprobe_client.importing.sending import Import, PartWriter, digest
from trainprobe_common.schemas import Labels, as_name

# Each record is framed by its length and two checksums.
_FRAME_BYTES = 16
_PROGRESS_RECORDS = 2000
_LATEST_TIME = 1e11
# torch's `add_hparams` writes to a subfolder, which it names for the time.
_HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")
_KINDS = {"histo": "histogram", "histograms": "histogram", "images": "image", "audio": "sound"}


@dataclass(kw_only=True)
class _Folder:
    path: Path
    files: list[Path]
    name: str
    run_id: str = ""
    parent: str | None = None
    #: Event files in a subfolder that hold this run's params.
    param_files: list[Path] = field(default_factory=list)


def import_folder(job: Import, root: Path) -> None:
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    root = root.resolve()
    folders = list(_find(root, job))
    if not folders:
        raise OptionError(
            f"{root} holds no TensorBoard event files (*tfevents*), and is no MLflow store. "
            "Name the folder that you give TensorBoard, or MLflow's mlruns, database or URL."
        )
    default = as_name(root.name) or None
    project = job.project or default
    _identify(folders, None if project == default else project)
    for number, folder in enumerate(folders):
        with job.one_run(folder.name):
            bookmarks = job.bookmarks(folder.run_id)
            labels = Labels(name=folder.name, project=project, parent=folder.parent)
            files = [*folder.files, *folder.param_files]
            for index, file in enumerate(files):
                for share in _import_file(job, folder, file, labels, bookmarks):
                    job.show((number + (index + share) / len(files)) / len(folders), folder.name)
            if not bookmarks and folder.run_id not in job.changed:
                job.runs.remove(folder.run_id)
                job.left_out["folder with no scalars or hparams"] += 1


def _find(root: Path, job: Import) -> Iterator[_Folder]:
    """Links are followed, since logs are often gathered that way, but each folder comes once."""
    seen = {root}
    for place, subfolders, names in os.walk(
        root, onerror=lambda error: job.failures.append(str(error)), followlinks=True
    ):
        path, unseen = Path(place), []
        for name in sorted(subfolders, key=lambda name: ((path / name).is_symlink(), name)):
            if (real := (path / name).resolve()) not in seen:
                seen.add(real)
                unseen.append(name)
        subfolders[:] = unseen
        # macOS leaves a `._` file beside each file that it copies.
        own = (name for name in sorted(names) if not name.startswith("._"))
        if files := [path / name for name in own if IsSummaryEventsFile(name)]:
            name = root.name if path == root else path.relative_to(root).as_posix()
            yield _Folder(path=path, files=files, name=_shortened(name))


def _shortened(name: str) -> str:
    """A long path's end is what tells it from the others."""
    return as_name(as_name(storable(name)[::-1])[::-1]) or "(no name)"


def _identify(folders: list[_Folder], project: str | None) -> None:
    """A run is known by its folder's name and first file, so the logs may move.

    A file's name has its time and machine, so a folder that was emptied and used again is new.
    """
    seen: Counter[str] = Counter()
    for folder in folders:
        identity = digest(project, folder.path.name, folder.files[0].name)
        folder.run_id = digest(identity, folder.name) if seen[identity] else identity
        seen[identity] += 1
    by_path = {folder.path: folder for folder in folders}
    timed = [folder for folder in folders if _HPARAMS_FOLDER.fullmatch(folder.path.name)]
    siblings = Counter(folder.path.parent for folder in timed)
    for folder in timed:
        if outer := by_path.get(folder.path.parent):
            folder.parent = outer.run_id
            outer.param_files = folder.files if siblings[outer.path] == 1 else []


def _import_file(
    job: Import, folder: _Folder, file: Path, labels: Labels, bookmarks: dict[str, dict[str, Any]]
) -> Iterator[float]:
    """Yields the share that has been read. A bookmark is a number of bytes."""
    part, length = digest(file.name), file.stat().st_size
    bookmark = bookmarks.get(part, {})
    known = bookmark.get("bytes", 0)
    if length <= known:
        return
    writer = PartWriter(job, folder.run_id, part, bookmark)
    summaries = _Summaries(job, writer, only_params=file in folder.param_files)

    def send() -> None:
        began, ended = summaries.span
        writer.send(
            {"bytes": read},
            labels=labels,
            params=as_settings(summaries.params),
            environment={"imported from": storable(str(folder.path))},
            began_at=began,
            active_at=ended,
            purge_step=summaries.purge_step,
            state="succeeded",  # an event file does not say how its run ended
        )

    read = 0
    for count, (event, read) in enumerate(_events(file)):
        summaries.take(event, is_new=read > known)
        if writer.is_full:
            send()
        if not count % _PROGRESS_RECORDS:
            yield read / length
    if read > known and summaries.has_content:
        send()
    if read < length:
        job.notes.append(
            f"{folder.name}: the last {size(length - read)} of {file.name} cannot be read. "
            "A record there is cut off or damaged, or is still being written."
        )


def _events(file: Path) -> Iterator[tuple[Any, int]]:
    """Each with where it ends. The reader stops, without a word, at a record that is not whole."""
    file.open("rb").close()  # for a plain error, where the reader has its own
    read = 0
    for record in RawEventFileLoader(str(file)).Load():
        read += len(record) + _FRAME_BYTES
        try:
            yield Event.FromString(record), read
        except DecodeError:
            return


class _Summaries:
    """Sorts one file's values into points, params, and what is left out."""

    def __init__(self, job: Import, writer: PartWriter, *, only_params: bool) -> None:
        self.params: dict[str, Any] = {}
        self.purge_step: int | None = None
        self._job, self._writer, self._only_params = job, writer, only_params
        # Only a tag's first value need say which kind it is.
        self._plugins: dict[str, str] = {}
        self._first, self._last, self._noted_at = math.inf, -math.inf, 0.0

    @property
    def has_content(self) -> bool:
        return bool(self.params) or self._first <= self._last or self.purge_step is not None

    @property
    def span(self) -> tuple[float, float]:
        """The times of its first and last points."""
        return (self._first, self._last) if self._first <= self._last else (self._noted_at,) * 2

    def take(self, event: Any, *, is_new: bool) -> None:
        at = event.wall_time
        is_start = event.session_log.status == SessionLog.START and self._first > self._last
        if is_start and 0 <= at <= _LATEST_TIME and not self._only_params:
            self.purge_step, self._noted_at = event.step, at
        for value in event.summary.value:
            kind = value.WhichOneof("value") or "empty"
            if kind != "simple_value":
                if plugin := value.metadata.plugin_data.plugin_name:
                    self._plugins[value.tag] = plugin
                kind = self._plugins.get(value.tag, kind)
            if not 0 <= at <= _LATEST_TIME:
                self._job.left_out["value with an impossible time"] += is_new
            elif kind == "hparams":
                self.params |= _hparams(value.metadata.plugin_data.content)
                self._noted_at = at
            elif self._only_params:
                continue
            elif (number := _scalar(kind, value)) is None:
                self._job.left_out[f"{_KINDS.get(kind, kind)} summary"] += is_new
            else:
                self._first, self._last = min(at, self._first), max(at, self._last)
                if is_new:
                    self._writer.add(value.tag, event.step, at, number)
                else:
                    self._writer.admits(value.tag)


def _scalar(kind: str, value: Any) -> float | None:
    if kind == "simple_value":
        return float(value.simple_value)
    try:
        return float(make_ndarray(value.tensor).item()) if kind == "scalars" else None
    except (TypeError, ValueError):
        return None


def _hparams(content: bytes) -> dict[str, Any]:
    """The format has only doubles, so a whole one is taken for an integer."""
    try:
        given = HParamsPluginData.FromString(content).session_start_info.hparams
    except DecodeError:
        return {}
    values = {
        name: value.number_value if value.HasField("number_value") else MessageToDict(value)
        for name, value in given.items()
    }
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in sorted(values.items())
    }
