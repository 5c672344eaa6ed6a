"""A folder of event files. As in TensorBoard, each folder that holds some is a run."""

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
from trainprobe_client.importing.sending import Import, PartWriter, digest
from trainprobe_common.schemas import Labels, as_name

# Each record is framed by its length and two checksums.
_FRAME_BYTES = 16
_PROGRESS_RECORDS = 2000
_LATEST_TIME = 1e11
_VALUES_LOOKED_AT = 100
_HPARAMS_TAGS = [f"_hparams_/{n}" for n in ("experiment", "session_start_info", "session_end_info")]


class _File(NamedTuple):
    path: Path
    #: What tells it from the run's other files.
    part: str
    #: From a tag to its name in the run.
    rename: Callable[[str], str] = str


@dataclass(kw_only=True)
class _Folder:
    path: Path
    files: list[_File]
    name: str
    #: The same with no project, and with the one that was asked for.
    ids: tuple[str, str] = ("", "")
    parent: "_Folder | None" = None
    has_children: bool = False

    def id_here(self, job: Import) -> str:
        own, in_project = self.ids
        return job.id_here(own, in_project=in_project if in_project != own else None)


def import_folder(job: Import, root: Path) -> None:
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    folders = list(_find(root, job))
    if not folders:
        raise OptionError(
            f"{root} holds no TensorBoard event files (*tfevents*), and no runs of MLflow or W&B. "
            "Name the folder that you give TensorBoard, `wandb`, `mlruns`, mlflow.db or a URL."
        )
    default = as_name(root.name) or None
    project = job.project or default
    _identify(folders, None if project == default else project)
    folders = _gather(folders)
    for number, folder in enumerate(folders):
        with job.one_run(folder.name):
            run_id = folder.id_here(job)
            bookmarks = job.bookmarks(run_id)
            parent = folder.parent.id_here(job) if folder.parent else None
            labels = Labels(name=folder.name, project=project, parent=parent)
            for index, file in enumerate(folder.files):
                for share in _import_file(job, folder, file, labels, bookmarks):
                    done = number + (index + share) / len(folder.files)
                    job.show(done / len(folders), folder.name)
            if not bookmarks and run_id not in job.changed:
                job.runs.remove(run_id)
                job.left_out["folder with no summaries"] += 1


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
        if files := [_File(path / name, name) for name in own if IsSummaryEventsFile(name)]:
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
        ids = [digest(each, folder.path.name, folder.files[0].part) for each in (None, project)]
        own, in_project = (digest(each, folder.name) if seen[ids[0]] else each for each in ids)
        folder.ids = own, in_project
        seen[ids[0]] += 1


def _gather(folders: list[_Folder]) -> list[_Folder]:
    """`add_scalars` and `add_hparams` write subfolders, which belong to the writer's run."""
    by_path, runs = {folder.path: folder for folder in folders}, []
    with_hparams = defaultdict[Path, list[_Folder]](list)
    for folder in folders:
        outers = [by_path[path] for path in folder.path.parents if path in by_path]
        first = _first_values(folder.files[0].path) if outers else []
        tags = {value.tag for value in first}
        for outer in outers:
            place = folder.path.relative_to(outer.path).as_posix()
            if len(tags) == 1 and (curve := _curve_name(first[0].tag, place)):
                rename = partial(_only, first[0].tag, curve)
                outer.files += [_File(f.path, f"{place}/{f.part}", rename) for f in folder.files]
                break
        else:
            # That call's folder has its three records first, and then one point for each metric.
            is_hparams = [value.tag for value in first[:3]] == _HPARAMS_TAGS
            if is_hparams and len(tags) == len(first):
                with_hparams[outers[0].path].append(folder)
            else:
                runs.append(folder)
    for path, inner in with_hparams.items():
        outer = by_path[path]
        if len(inner) == 1:
            taken = cache(partial(_tags_in, [file.path for file in outer.files]))
            outer.files += [f._replace(rename=partial(_apart, taken)) for f in inner[0].files]
        else:
            outer.has_children = True
            runs += [replace(folder, parent=outer) for folder in inner]
    return runs


def _curve_name(tag: str, place: str) -> str | None:
    """Of `add_scalars`, by the folder that torch or tensorboardX gave it.

    >>> _curve_name("a/loss", "a_loss_val"), _curve_name("loss", "loss/val"), _curve_name("a", "b")
    ('a/loss/val', 'loss/val', None)
    """
    is_its_folder = place.startswith((tag.replace("/", "_") + "_", f"{tag}/"))
    return f"{tag}/{place[len(tag) + 1 :]}" if is_its_folder else None


def _only(tag: str, name: str, found: str) -> str:
    return name if found == tag else f"{name}/{found}"


def _apart(taken: Callable[[], set[str]], tag: str) -> str:
    """A final score must not become a point of the curve that has its name."""
    return f"hparams/{tag}" if tag in taken() else tag


def _first_values(file: Path) -> list[Any]:
    try:
        values = (value for event, _ in _events(file) for value in event.summary.value)
        return list(itertools.islice(values, _VALUES_LOOKED_AT))
    except OSError:  # it is reported when it is imported
        return []


def _tags_in(files: list[Path]) -> set[str]:
    return {v.tag for file in files for event, _ in _events(file) for v in event.summary.value}


def _import_file(
    job: Import, folder: _Folder, file: _File, labels: Labels, bookmarks: dict[str, dict[str, Any]]
) -> Iterator[float]:
    """Yields the share that has been read. A bookmark has the bytes of points, and of media."""
    part, length = digest(file.part), file.path.stat().st_size
    bookmark = bookmarks.get(part, {})
    known, known_media = bookmark.get("bytes", 0), bookmark.get("media", 0)
    if length <= known_media:
        return
    writer = PartWriter(job, folder.id_here(job), part, bookmark)
    summaries = _Summaries(job, writer, file.rename)

    def send() -> None:
        began, ended = summaries.span
        writer.send(
            {"bytes": max(read, known), "media": read},
            labels=labels,
            params=as_settings(summaries.params),
            environment={"imported from": storable(str(folder.path))},
            began_at=began,
            active_at=ended,
            purge_step=summaries.purge_step,
            state="succeeded",  # an event file does not say how its run ended
        )

    read = 0
    for count, (event, read) in enumerate(_events(file.path)):
        summaries.take(event, is_new=read > known, has_new_media=read > known_media)
        if writer.is_full:
            send()
        if not count % _PROGRESS_RECORDS:
            yield read / length
    if read > known_media and (summaries.has_content or folder.has_children):
        send()
    if read < length:
        job.notes.append(
            f"{folder.name}: the last {size(length - read)} of {file.path.name} cannot be read. "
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
    """Sorts one file's values into points, media, params, and what is left out."""

    def __init__(self, job: Import, writer: PartWriter, rename: Callable[[str], str]) -> None:
        self.params: dict[str, Any] = {}
        self.purge_step: int | None = None
        self._job, self._writer, self._rename = job, writer, rename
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

    def take(self, event: Any, *, is_new: bool, has_new_media: bool) -> None:
        if not 0 <= (at := event.wall_time) <= _LATEST_TIME:
            self._job.left_out["value with an impossible time"] += is_new * len(event.summary.value)
            return
        self._noted_at = at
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
                for place, each in enumerate(media if has_new_media else ()):
                    self._writer.add_media(key, event.step, each, place)
            elif is_new:
                self._writer.add(self._rename(value.tag), event.step, at, number)
            else:
                self._writer.admits(self._rename(value.tag))
            self._first, self._last = min(at, self._first), max(at, self._last)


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
