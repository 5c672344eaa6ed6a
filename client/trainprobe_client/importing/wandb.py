"""The run folders that W&B's client leaves, offline or not."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from wandb.proto.wandb_internal_pb2 import Record

from trainprobe.failure import Failure
from trainprobe.hook.capture.media import Histogram, Media, Table
from trainprobe.reporting.wire import storable
from trainprobe.words import size
from trainprobe.workloads.project import holds_secrets
from trainprobe_client.capture.config import as_settings
from trainprobe_client.importing.sending import Import, PartWriter, SourceFile, digest, lying_at
from trainprobe_client.importing.wandb_log import records
from trainprobe_common import limits
from trainprobe_common.schemas import Labels, as_name

_INTERRUPTED = 255
_FILE_KINDS = {"image-file": None, "audio-file": None, "plotly-file": ".plotly.json"}
# The run has what these hold, and they may show its secrets unmasked.
_ITS_OWN = ("config.yaml", "wandb-metadata.json", "wandb-summary.json", "media/")


def import_logs(job: Import, root: Path) -> None:
    logs = sorted({log.resolve() for log in root.rglob("run-*.wandb") if log.is_file()})
    for number, log in enumerate(logs):
        job.show(number / len(logs), log.parent.name)
        with job.one_run(log.parent.name, DecodeError):
            _import_log(job, log)
    if not job.with_files:
        job.notes.append("Saved files were not asked for. --files brings them.")


def _import_log(job: Import, log: Path) -> None:
    """A run that was resumed has a log for each time. A bookmark is a number of bytes."""
    first = (Record.FromString(content) for content, _ in records(log))
    if (about := next((each.run for each in first if each.HasField("run")), None)) is None:
        job.left_out["W&B folder whose log is empty or damaged"] += 1
        return
    run_id = job.id_here(digest("wandb", about.project, about.run_id))
    part = digest(about.start_time.ToNanoseconds())
    bookmark, length = job.bookmarks(run_id).get(part, {}), log.stat().st_size
    if length > (known := bookmark.get("bytes", 0)):
        reader, read = _Reader(job, PartWriter(job, run_id, part, bookmark), log.parent), 0
        for content, read in records(log):
            reader.take(Record.FromString(content), is_new=read > known)
            if reader.writer.is_full:
                reader.send(read)
        if read > known:
            reader.add_summary()
            reader.send(read)
        if read < length:
            job.notes.append(
                f"{log.parent.name}: the last {size(length - read)} of its log cannot be read. "
                "A record there is cut off or damaged, or is still being written."
            )
    if job.with_files:
        job.add_files(run_id, _saved_files(job, log.parent))


class _Reader:
    def __init__(self, job: Import, writer: PartWriter, folder: Path) -> None:
        self._job, self.writer, self._folder = job, writer, folder
        self._about: Any = None
        self._config: dict[str, Any] = {}
        self._summary: dict[str, Any] = {}
        self._logged: set[str] = set()
        self._step = self._began = self._active = 0.0
        self._exit_code: int | None = None

    def take(self, record: Any, *, is_new: bool) -> None:
        kind = record.WhichOneof("record_type")
        if kind == "run":
            self._about = record.run
            self._began = self._began or record.run.start_time.ToNanoseconds() / 1e9
            self._active = max(self._active, self._began)
            _update(self._config, record.run.config.update)
        elif kind == "config":
            _update(self._config, record.config.update)
        elif kind == "summary" and is_new:
            _update(self._summary, record.summary.update)
        elif kind == "history":
            row = _update({}, record.history.item)
            self._step = row.get("_step", record.history.step.num)
            self._active = row.get("_timestamp", self._active)
            self._logged |= row.keys()
            self._add(row, is_new=is_new)
        elif kind == "exit":
            self._exit_code = record.exit.exit_code
        elif kind == "artifact" and record.artifact.type not in ("run_table", "job"):
            self._job.left_out["W&B artifact"] += is_new

    def add_summary(self) -> None:
        """What was only put in the summary is a point at the last step."""
        self._add({k: v for k, v in self._summary.items() if k not in self._logged}, is_new=True)

    def send(self, read: int) -> None:
        about, code = self._about, self._exit_code
        state = {None: "running", 0: "succeeded", _INTERRUPTED: "cancelled"}.get(code, "failed")
        labels = Labels(
            name=as_name(about.display_name) or as_name(about.run_id) or None,
            project=self._job.project or as_name(about.project) or None,
            group=as_name(about.run_group) or None,
            tags=[*filter(None, map(as_name, about.tags))][: limits.TAGS_PER_RUN],
        )
        facts = {"imported from": storable(str(self._folder)), "host": about.host}
        self.writer.send(
            {"bytes": read},
            labels=labels,
            params=as_settings({k: v for k, v in self._config.items() if k != "_wandb"}),
            environment=as_settings(facts | {"W&B's id": about.run_id}),
            note=storable(about.notes)[: limits.NOTE_CHARACTERS],
            began_at=self._began,
            active_at=min(self._active, time.time()),
            state=state,
            failure=Failure(cause=f"It exited with status {code}.") if state == "failed" else None,
        )

    def _add(self, row: dict[str, Any], *, is_new: bool, prefix: str = "") -> None:
        for name, value in row.items():
            key = prefix + name
            if key.startswith("_") or value is None:
                continue
            if isinstance(value, dict) and "_type" not in value:
                self._add(value, is_new=is_new, prefix=f"{key}.")
            elif not is_new:
                if isinstance(value, int | float):
                    self.writer.admits(key)
            elif isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity"):
                self.writer.add(key, self._step, self._active, float(value))
            elif isinstance(value, dict):
                self._add_media(key, value)
            else:
                self._job.left_out["logged text or list"] += 1

    def _add_media(self, key: str, about: dict[str, Any]) -> None:
        try:
            media = self._media(about)
            for place, each in enumerate(media):
                self.writer.add_media(key, self._step, each, place)
        except (OSError, LookupError, TypeError, ValueError):
            self._job.left_out["logged file that is missing or damaged"] += 1
        else:
            self._job.left_out[f"logged {about['_type']}"] += not media

    def _media(self, about: dict[str, Any]) -> list[Media]:
        kind = about["_type"]
        if kind == "histogram":
            if packed := about.get("packedBins"):
                steps = range(packed["count"] + 1)
                about["bins"] = [packed["min"] + n * packed["size"] for n in steps]
            return [Histogram(counts=about["values"], edges=about["bins"])]
        if kind == "table-file":
            table = json.loads(self._read(about["path"]))
            return [Table(table["data"], table["columns"])]
        if kind == "images/separated":
            captions = dict(enumerate(about.get("captions") or ()))
            return [
                self._file(name, None, captions.get(n)) for n, name in enumerate(about["filenames"])
            ]
        if kind in _FILE_KINDS:
            return [self._file(about["path"], _FILE_KINDS[kind], about.get("caption"))]
        return []

    def _file(self, name: str, suffix: str | None, caption: object) -> Media:
        return Media(self._read(name), suffix or Path(name).suffix.lower(), caption)

    def _read(self, name: str) -> bytes:
        files = (self._folder / "files").resolve()
        file = (files / name.replace("\\", "/")).resolve()
        file.relative_to(files)  # raises for one that leads elsewhere
        return file.read_bytes()


def _update(settings: dict[str, Any], items: Iterable[Any]) -> dict[str, Any]:
    for item in items:
        *outer, last = item.nested_key or [item.key]
        place = settings
        for key in outer:
            if not isinstance(place.get(key), dict):
                place[key] = {}
            place = place[key]
        try:
            place[last] = json.loads(item.value_json)
        except ValueError:
            place[last] = None
    return settings


def _saved_files(job: Import, folder: Path) -> Iterator[SourceFile]:
    """`wandb.save` makes links. They are followed as far as the project that holds `wandb`."""
    files, project = folder / "files", folder.parent.parent
    for path in sorted(Path(top, name) for top, _, names in os.walk(files) for name in names):
        if (name := path.relative_to(files).as_posix()).startswith(_ITS_OWN):
            continue
        real = path.resolve()
        if real.is_file() and real.is_relative_to(project) and not holds_secrets(str(real)):
            yield SourceFile(name, real.stat().st_size, lying_at(real))
        else:
            job.left_out["saved file that is gone, secret or outside the project"] += 1
