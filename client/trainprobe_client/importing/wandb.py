"""Import the run folders that W&B's client writes, both online and offline."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from wandb.proto.wandb_internal_pb2 import Record

from trainprobe.failure import Failure
from trainprobe.redaction import redact_text
from trainprobe.reporting.wire import storable
from trainprobe.words import size
from trainprobe_client.capture.config import as_settings
from trainprobe_client.importing.sending import Import, PartWriter, SourceFile, digest
from trainprobe_client.importing.wandb_files import artifact_files, saved_files
from trainprobe_client.importing.wandb_log import records
from trainprobe_client.importing.wandb_values import apply_items, flattened, media_of
from trainprobe_common import limits
from trainprobe_common.schemas import Labels, as_name

_INTERRUPTED = 255
_LAST_LINES, _TAIL_CHARACTERS = 30, 10_000


def import_logs(job: Import, root: Path) -> None:
    logs = sorted({log.resolve() for log in root.rglob("run-*.wandb") if log.is_file()})
    by_run = defaultdict[str, list[Path]](list)
    for number, log in enumerate(logs):
        job.show_progress(number / len(logs), log.parent.name)
        with job.isolating_errors(log.parent.name, DecodeError):
            if run_id := _import_log(job, log):
                by_run[run_id].append(log)
    if not job.with_files:
        job.notes.append("Saved files and artifacts were not imported. --files brings them.")
        return
    for number, (run_id, run_logs) in enumerate(by_run.items()):
        job.show_progress(number / len(by_run), f"the files of {run_logs[0].parent.name}")
        with job.isolating_errors(run_logs[0].parent.name, DecodeError):
            job.add_files(run_id, _files_of(job, run_logs))


def _files_of(job: Import, logs: list[Path]) -> list[SourceFile]:
    """List a run's files. If a resumed run's folders share a name, the last folder's file wins."""
    saved = {file.name: file for log in logs for file in saved_files(job, log.parent)}
    artifacts = (each for log in logs for each in _records_of(log, "artifact"))
    return [*saved.values(), *artifact_files(job, artifacts)]


def _records_of(log: Path, kind: str) -> Iterator[Any]:
    parsed = (Record.FromString(content) for content, _ in records(log))
    return (getattr(each, kind) for each in parsed if each.HasField(kind))


def _import_log(job: Import, log: Path) -> str | None:
    """Import one log and return its run's id, or `None` if the log is unreadable.

    A resumed run has one log for each process. The bookmark is an offset in bytes.
    """
    if (run_record := next(_records_of(log, "run"), None)) is None:
        job.left_out["W&B folder whose log is empty or damaged"] += 1
        return None
    run_id = job.target_id(digest("wandb", run_record.project, run_record.run_id))
    part = digest(run_record.start_time.ToNanoseconds())
    bookmark, length = job.bookmarks(run_id).get(part, {}), log.stat().st_size
    if length > (imported_bytes := bookmark.get("bytes", 0)):
        reader, offset = (
            _WandbLogReader(job, PartWriter(job, run_id, part, bookmark), log.parent),
            0,
        )
        for content, offset in records(log):
            reader.add_record(Record.FromString(content), is_new=offset > imported_bytes)
            if reader.writer.is_full:
                reader.send(offset)
        if offset > imported_bytes:
            reader.add_summary()
            reader.send(offset)
        if offset < length:
            job.notes.append(
                f"{log.parent.name}: the last {size(length - offset)} of its log cannot be read. "
                "A record there is cut off or damaged, or is still being written."
            )
    return run_id


class _WandbLogReader:
    """Replays the records of one log, and passes the new ones to a `PartWriter`."""

    def __init__(self, job: Import, writer: PartWriter, folder: Path) -> None:
        self._job, self.writer, self._folder = job, writer, folder
        self._run_record: Any = None
        self._config: dict[str, Any] = {}
        self._summary: dict[str, Any] = {}
        #: Each key's last value.
        self._logged: dict[str, Any] = {}
        self._axes: dict[str, str] = {}
        #: The end of the run's standard error.
        self._stderr_tail = ""
        self._step = self._began = self._active = 0.0
        self._exit_code: int | None = None

    def add_record(self, record: Any, *, is_new: bool) -> None:
        kind = record.WhichOneof("record_type")
        if kind == "run":
            self._run_record = record.run
            self._began = self._began or record.run.start_time.ToNanoseconds() / 1e9
            self._active = max(self._active, self._began)
            apply_items(self._config, record.run.config.update)
        elif kind == "config":
            apply_items(self._config, record.config.update)
        elif kind == "summary" and is_new:
            row = apply_items({}, record.summary.update)
            # W&B writes a row to the summary first, and then to the history.
            if "_step" not in row or (self._logged and row["_step"] == self._step):
                self._summary |= flattened(row)
        elif kind == "history":
            row = apply_items({}, record.history.item)
            self._step = row.get("_step", record.history.step.num)
            self._active = row.get("_timestamp", self._active)
            self._add(values := flattened(row), is_new=is_new)
            self._summary = {k: v for k, v in self._summary.items() if k not in values}
        elif kind == "metric":
            metric = record.metric
            if metric.step_metric and not getattr(metric, "expanded_from_glob", False):
                self._axes[metric.name or metric.glob_name] = metric.step_metric
        elif kind == "output_raw" and record.output_raw.output_type == record.output_raw.STDERR:
            self._stderr_tail = (self._stderr_tail + record.output_raw.line)[-_TAIL_CHARACTERS:]
        elif kind == "exit":
            self._exit_code = record.exit.exit_code

    def add_summary(self) -> None:
        """Add the summary values that the script set itself. The others repeat logged values."""
        for key, value in self._summary.items():
            last = self._logged.get(key)
            if not isinstance(last, dict) and repr(value) != repr(last):  # NaN equals nothing
                self._add({f"summary/{key}": value}, is_new=True)

    def send(self, offset: int) -> None:
        run_record, code = self._run_record, self._exit_code
        state = {None: "running", 0: "succeeded", _INTERRUPTED: "cancelled"}.get(code, "failed")
        labels = Labels(
            name=as_name(run_record.display_name) or as_name(run_record.run_id) or None,
            project=self._job.project or as_name(run_record.project) or None,
            group=as_name(run_record.run_group or run_record.sweep_id) or None,
            tags=[*filter(None, map(as_name, run_record.tags))][: limits.TAGS_PER_RUN],
        )
        facts = {"imported from": storable(str(self._folder)), "host": run_record.host}
        axes = {"x_axes": self._axes} if self._axes else {}
        self.writer.send(
            {"bytes": offset},
            labels=labels,
            params=as_settings({k: v for k, v in self._config.items() if k != "_wandb"}),
            environment=as_settings(facts | {"W&B's id": run_record.run_id} | axes),
            note=storable(run_record.notes)[: limits.NOTE_CHARACTERS],
            began_at=self._began,
            active_at=min(self._active, time.time()),
            state=state,
            failure=self._failure() if state == "failed" else None,
        )

    def _failure(self) -> Failure:
        lines = [line.rpartition("\r")[2] for line in self._stderr_tail.rstrip().split("\n")]
        last = redact_text("\n".join(lines[-_LAST_LINES:]))
        return Failure(cause=f"It exited with status {self._exit_code}.", traceback=last)

    def _add(self, values: dict[str, Any], *, is_new: bool) -> None:
        """Add one row's values. A text is stored only when it changes."""
        for key, value in values.items():
            if isinstance(value, float):
                if is_new:
                    self.writer.add(key, self._step, self._active, value)
                else:
                    self.writer.register(key)
            elif is_new and not (isinstance(value, str) and value == self._logged.get(key)):
                self._add_media(key, value)
        self._logged |= values

    def _add_media(self, key: str, value: Any) -> None:
        try:
            media = media_of(value, self._folder / "files")
            for index, each in enumerate(media):
                self.writer.add_media(key, self._step, each, index)
        except (OSError, LookupError, TypeError, ValueError):
            self._job.left_out["logged file that is missing or damaged"] += 1
        else:
            if not media and not (self._job.with_files and "path" in value):
                self._job.left_out[f"logged {value['_type']}"] += 1
