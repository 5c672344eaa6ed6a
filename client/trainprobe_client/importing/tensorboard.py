"""Import TensorBoard's event files. As in TensorBoard, each folder that has some is one run."""

import itertools
import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.backend.event_processing.io_wrapper import IsSummaryEventsFile
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

from trainprobe import OptionError
from trainprobe.hook.capture.summaries import media_of
from trainprobe.reporting.wire import storable
from trainprobe.words import size
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.metrics import MAX_TIMESTAMP
from trainprobe_client.importing.sending import Import, PartWriter, digest
from trainprobe_common.schemas import Labels, as_name

# Each record is framed by its length and two checksums.
_FRAME_BYTES = 16
_PROGRESS_RECORDS = 2000
_VALUES_TO_INSPECT = 100
_HPARAMS_TAGS = [f"_hparams_/{n}" for n in ("experiment", "session_start_info", "session_end_info")]


class _EventFile(NamedTuple):
    path: Path
    #: A name that is unique among the run's files.
    part: str
    #: Maps a tag to the metric's name in the run.
    rename: Callable[[str], str] = str


@dataclass(kw_only=True)
class _RunFolder:
    path: Path
    files: list[_EventFile]
    name: str
    #: The run's id without a project, and its id in the project that was asked for.
    ids: tuple[str, str] = ("", "")
    parent: "_RunFolder | None" = None
    has_children: bool = False

    def target_id(self, job: Import) -> str:
        default_id, in_project = self.ids
        return job.target_id(
            default_id, in_project=in_project if in_project != default_id else None
        )


def import_folder(job: Import, root: Path) -> None:
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    folders = list(_find_run_folders(root, job))
    if not folders:
        raise OptionError(
            f"{root} holds no TensorBoard event files (*tfevents*), and no runs of MLflow or W&B. "
            "Name the folder that you give TensorBoard, `wandb`, `mlruns`, mlflow.db or a URL."
        )
    default = as_name(root.name) or None
    project = job.project or default
    _assign_ids(folders, None if project == default else project)
    folders = _merge_subfolders(folders)
    for number, folder in enumerate(folders):
        with job.isolating_errors(folder.name):
            run_id = folder.target_id(job)
            bookmarks = job.bookmarks(run_id)
            parent = folder.parent.target_id(job) if folder.parent else None
            labels = Labels(name=folder.name, project=project, parent=parent)
            for index, file in enumerate(folder.files):
                for fraction in _import_file(job, folder, file, labels, bookmarks):
                    done = number + (index + fraction) / len(folder.files)
                    job.show_progress(done / len(folders), folder.name)
            if not bookmarks and run_id not in job.changed:
                job.runs.remove(run_id)
                job.left_out["folder with no summaries"] += 1


def _find_run_folders(root: Path, job: Import) -> Iterator[_RunFolder]:
    """Yield each folder with event files once, following symbolic links."""
    seen = {root}
    for parent, subfolders, names in os.walk(
        root, onerror=lambda error: job.failures.append(str(error)), followlinks=True
    ):
        path, unseen = Path(parent), []
        for name in sorted(subfolders, key=lambda name: ((path / name).is_symlink(), name)):
            if (real := (path / name).resolve()) not in seen:
                seen.add(real)
                unseen.append(name)
        subfolders[:] = unseen
        # macOS leaves a `._` file beside each file that it copies.
        visible = (name for name in sorted(names) if not name.startswith("._"))
        if files := [
            _EventFile(path / name, name) for name in visible if IsSummaryEventsFile(name)
        ]:
            name = root.name if path == root else path.relative_to(root).as_posix()
            yield _RunFolder(path=path, files=files, name=_shorten(name))


def _shorten(name: str) -> str:
    """Shorten a long path from the left, since its end is what distinguishes it."""
    return as_name(as_name(storable(name)[::-1])[::-1]) or "(no name)"


def _assign_ids(folders: list[_RunFolder], project: str | None) -> None:
    """Derive each run's ids from its folder's name and first file, so that the logs may move.

    A file's name includes its time and host, so a folder that was emptied and reused is a new run.
    """
    seen: Counter[str] = Counter()
    for folder in folders:
        ids = [digest(each, folder.path.name, folder.files[0].part) for each in (None, project)]
        default_id, in_project = (
            digest(each, folder.name) if seen[ids[0]] else each for each in ids
        )
        folder.ids = default_id, in_project
        seen[ids[0]] += 1


def _merge_subfolders(folders: list[_RunFolder]) -> list[_RunFolder]:
    """Merge the subfolders that `add_scalars` and `add_hparams` write into their writer's run."""
    by_path, runs = {folder.path: folder for folder in folders}, []
    with_hparams = defaultdict[Path, list[_RunFolder]](list)
    for folder in folders:
        ancestors = [by_path[path] for path in folder.path.parents if path in by_path]
        first = _first_values(folder.files[0].path) if ancestors else []
        tags = {value.tag for value in first}
        for ancestor in ancestors:
            subfolder = folder.path.relative_to(ancestor.path).as_posix()
            if len(tags) == 1 and (curve := _curve_name(first[0].tag, subfolder)):
                rename = partial(_scalars_name, first[0].tag, curve)
                ancestor.files += [
                    _EventFile(f.path, f"{subfolder}/{f.part}", rename) for f in folder.files
                ]
                break
        else:
            # A folder from `add_hparams` has three fixed records, then one point for each metric.
            is_hparams = [value.tag for value in first[:3]] == _HPARAMS_TAGS
            if is_hparams and len(tags) == len(first):
                with_hparams[ancestors[0].path].append(folder)
            else:
                runs.append(folder)
    for path, inner in with_hparams.items():
        ancestor = by_path[path]
        if len(inner) == 1:
            taken = cache(partial(_tags_in, [file.path for file in ancestor.files]))
            ancestor.files += [
                f._replace(rename=partial(_hparams_name, taken)) for f in inner[0].files
            ]
        else:
            ancestor.has_children = True
            runs += [replace(folder, parent=ancestor) for folder in inner]
    return runs


def _curve_name(tag: str, subfolder: str) -> str | None:
    """Return the metric's name if `subfolder` is one that `add_scalars` writes for this tag.

    >>> _curve_name("a/loss", "a_loss_val"), _curve_name("loss", "loss/val"), _curve_name("a", "b")
    ('a/loss/val', 'loss/val', None)
    """
    is_its_folder = subfolder.startswith((tag.replace("/", "_") + "_", f"{tag}/"))
    return f"{tag}/{subfolder[len(tag) + 1 :]}" if is_its_folder else None


def _scalars_name(tag: str, name: str, found: str) -> str:
    """Name a metric in a subfolder of `add_scalars`, whose main tag becomes `name`."""
    return name if found == tag else f"{name}/{found}"


def _hparams_name(taken: Callable[[], set[str]], tag: str) -> str:
    """Prefix a metric of `add_hparams` if a curve has its name, to keep the two apart."""
    return f"hparams/{tag}" if tag in taken() else tag


def _first_values(file: Path) -> list[Any]:
    try:
        values = (value for event, _ in _read_events(file) for value in event.summary.value)
        return list(itertools.islice(values, _VALUES_TO_INSPECT))
    except OSError:  # the error is reported when the file is imported
        return []


def _tags_in(files: list[Path]) -> set[str]:
    return {v.tag for file in files for event, _ in _read_events(file) for v in event.summary.value}


def _import_file(
    job: Import,
    folder: _RunFolder,
    file: _EventFile,
    labels: Labels,
    bookmarks: dict[str, dict[str, Any]],
) -> Iterator[float]:
    """Import one event file, and yield the fraction that has been read.

    The bookmark has two offsets: `bytes` for the points, and `media` for the media.
    """
    part, length = digest(file.part), file.path.stat().st_size
    bookmark = bookmarks.get(part, {})
    imported_bytes, imported_media_bytes = bookmark.get("bytes", 0), bookmark.get("media", 0)
    if length <= imported_media_bytes:
        return
    writer = PartWriter(job, folder.target_id(job), part, bookmark)
    summaries = _SummaryReader(job, writer, file.rename)

    def send() -> None:
        began, ended = summaries.span
        writer.send(
            {"bytes": max(offset, imported_bytes), "media": offset},
            labels=labels,
            params=as_settings(summaries.params),
            environment={"imported from": storable(str(folder.path))},
            began_at=began,
            active_at=ended,
            purge_step=summaries.purge_step,
            state="succeeded",  # an event file does not record how its run ended
        )

    offset = 0
    for count, (event, offset) in enumerate(_read_events(file.path)):
        summaries.add_event(
            event, is_new=offset > imported_bytes, has_new_media=offset > imported_media_bytes
        )
        if writer.is_full:
            send()
        if not count % _PROGRESS_RECORDS:
            yield offset / length
    if offset > imported_media_bytes and (summaries.has_content or folder.has_children):
        send()
    if offset < length:
        job.notes.append(
            f"{folder.name}: the last {size(length - offset)} of {file.path.name} cannot be read. "
            "A record there is cut off or damaged, or is still being written."
        )


def _read_events(file: Path) -> Iterator[tuple[Any, int]]:
    """Yield each event with the offset of its end. Stop silently at a damaged record."""
    file.open("rb").close()  # raise a plain `OSError`, not the reader's own error
    offset = 0
    for record in RawEventFileLoader(str(file)).Load():
        offset += len(record) + _FRAME_BYTES
        try:
            yield Event.FromString(record), offset
        except DecodeError:
            return


class _SummaryReader:
    """Sorts one file's values into points, media and params, and counts those that it skips."""

    def __init__(self, job: Import, writer: PartWriter, rename: Callable[[str], str]) -> None:
        self.params: dict[str, Any] = {}
        self.purge_step: int | None = None
        self._job, self._writer, self._rename = job, writer, rename
        # The plugin of each tag, since only a tag's first value has to name it.
        self._plugins: dict[str, str] = {}
        self._first, self._last, self._last_event_at = math.inf, -math.inf, 0.0

    @property
    def has_content(self) -> bool:
        return bool(self.params) or self._first <= self._last or self.purge_step is not None

    @property
    def span(self) -> tuple[float, float]:
        """The times of the first and last points."""
        return (
            (self._first, self._last) if self._first <= self._last else (self._last_event_at,) * 2
        )

    def add_event(self, event: Any, *, is_new: bool, has_new_media: bool) -> None:
        if not 0 <= (at := event.wall_time) <= MAX_TIMESTAMP:
            self._job.left_out["value with an impossible time"] += is_new * len(event.summary.value)
            return
        self._last_event_at = at
        if event.session_log.status == SessionLog.START and self._first > self._last:
            self.purge_step = event.step
        for value in event.summary.value:
            kind = value.WhichOneof("value") or "empty"
            if kind != "simple_value":
                if plugin := value.metadata.plugin_data.plugin_name:
                    self._plugins[value.tag] = plugin
                kind = self._plugins.get(value.tag, kind)
            if kind == "hparams":
                self.params |= _hparams(value.metadata.plugin_data.content)
                continue
            if (number := _scalar(kind, value)) is None:
                if not (media := media_of(kind, value)):
                    self._job.left_out[f"{kind} summary"] += has_new_media
                    continue
                key = self._rename(value.tag.removesuffix("/text_summary"))
                for index, each in enumerate(media if has_new_media else ()):
                    self._writer.add_media(key, event.step, each, index)
            elif is_new:
                self._writer.add(self._rename(value.tag), event.step, at, number)
            else:
                self._writer.register(self._rename(value.tag))
            self._first, self._last = min(at, self._first), max(at, self._last)


def _scalar(kind: str, value: Any) -> float | None:
    if kind == "simple_value":
        return float(value.simple_value)
    try:
        return float(make_ndarray(value.tensor).item()) if kind == "scalars" else None
    except (TypeError, ValueError):
        return None


def _hparams(content: bytes) -> dict[str, Any]:
    """Parse the hyperparameters. The format has only doubles, so whole numbers become integers."""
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
