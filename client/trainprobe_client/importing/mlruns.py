"""Read an `mlruns` folder.

MLflow's own reader is too strict for this. It skips a run whose empty folders git has dropped, and
gives up on a whole experiment if one file is damaged.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from trainprobe_client.files.uploading import files_in
from trainprobe_client.importing.mlflow_runs import ArtifactFinder, LoggedModel, MlflowRun, Point
from trainprobe_client.importing.sending import Import, SourceFile, local_files
from trainprobe_common import mlflow
from trainprobe_common.mlflow import runs_in_experiment

_STATUSES = {"2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}


def experiments_in(root: Path, job: Import, artifacts: ArtifactFinder) -> "list[FolderExperiment]":
    """List the experiments under `root`, which is the store or one experiment's folder."""
    folders = [root] if any(runs_in_experiment(root)) else sorted(root.glob("[!.]*"))
    found = [FolderExperiment(each, job, artifacts) for each in folders if each.is_dir()]
    return [
        each
        for each in found
        if each.meta.get("lifecycle_stage") != "deleted"
        and ("experiment_id" in each.meta or any(runs_in_experiment(each.folder)))
    ]


class FolderExperiment:
    def __init__(self, folder: Path, job: Import, artifacts: ArtifactFinder) -> None:
        self.folder, self._job, self._artifacts = folder, job, artifacts
        self.meta = _read_meta(folder)
        unnamed = mlflow.DEFAULT_EXPERIMENT if folder.name == "0" else folder.name
        self.name: str = self.meta.get("name") or unnamed

    def runs(self) -> Iterator[tuple[str, Callable[[], MlflowRun | None]]]:
        for folder in sorted(runs_in_experiment(self.folder)):
            yield folder.name, partial(self._read, folder)

    def _read(self, folder: Path) -> MlflowRun | None:
        meta, tags = _read_meta(folder), _read_texts(folder / "tags")
        if meta.get("lifecycle_stage") == "deleted":
            return None
        name = meta.get("run_name") or tags.get("mlflow.runName") or meta.get("name") or ""
        title = f"{self.name}/{name or folder.name}"
        sizes = {key: float(each.size) for key, each in files_in(folder / "metrics").items()}
        history = partial(self._history, folder / "metrics", title)
        if not meta:
            self._job.notes.append(f"{title}: its meta.yaml is damaged, so its state is not known.")
        if (start := _parse_int(meta.get("start_time"))) is None:
            times = (at for key in sizes for _, at, _ in history(key))
            start = min(times, default=round(1000 * folder.stat().st_mtime))
        return MlflowRun(
            id=folder.name,
            name=name,
            status=_STATUSES.get(meta.get("status", ""), "RUNNING"),
            start_time=start,
            end_time=_parse_int(meta.get("end_time")),
            params=_read_texts(folder / "params"),
            tags=tags,
            metrics=sizes,
            history=history,
            files=partial(self._files, folder, meta.get("artifact_uri")),
            models=lambda: self._models[folder.name],
            datasets=len(list(folder.glob("inputs/*"))),
        )

    def _history(self, folder: Path, title: str, key: str) -> Iterator[Point]:
        """Parse lines of a time, a value and a step. Skip one that may have been cut off."""
        unreadable = 0
        with (folder / key).open("rb") as lines:
            for line in filter(bytes.strip, lines):
                try:
                    at, value, step, *_ = *line.split(), b"0"
                    point = int(step), int(at), float(value)
                except ValueError:
                    point = None
                if point and line.endswith(b"\n"):
                    yield point
                else:
                    unreadable += 1
        note = f"{title}: `{key}` has lines that are cut off or damaged ({unreadable:,})."
        if unreadable and note not in self._job.notes:
            self._job.notes.append(note)

    def _files(self, folder: Path, uri: str | None, prefix: str = "") -> Iterator[SourceFile]:
        inside = list(local_files(folder / "artifacts", prefix))
        points_inside = f"/{self.folder.name}/" in (uri or "") and "mlruns" in (uri or "")
        if inside or points_inside or not uri:
            yield from inside
        else:
            yield from self._artifacts.list_files(uri, prefix)

    @cached_property
    def _models(self) -> defaultdict[str, list[LoggedModel]]:
        """The experiment's logged models, by the id of the run that logged them."""
        found = defaultdict(list)
        for folder in sorted(self.folder.glob("models/m-*")):
            if not (meta := _read_meta(folder)).get("source_run_id"):
                cause = "its meta.yaml is damaged, or names no run"
                self._job.notes.append(f"The model {folder.name} is left out: {cause}.")
            model = LoggedModel(
                id=folder.name,
                name=meta.get("name") or "model",
                created=_parse_int(meta.get("creation_timestamp")) or 0,
                files=partial(self._files, folder, meta.get("artifact_location")),
            )
            found[meta.get("source_run_id", "")].append(model)
        return found


def _read_meta(folder: Path) -> dict[str, Any]:
    """Read `meta.yaml` with every value as text. A missing or damaged file gives an empty dict."""
    try:
        meta = yaml.load((folder / "meta.yaml").read_bytes(), yaml.BaseLoader)
    except (FileNotFoundError, yaml.YAMLError):
        return {}
    items = meta.items() if isinstance(meta, dict) else ()
    return {key: value for key, value in items if isinstance(value, str) and value != "null"}


def _read_texts(folder: Path) -> dict[str, str]:
    return {
        name: (folder / name).read_text("utf-8", errors="replace")
        for name in sorted(files_in(folder))
        if Path(name).name not in (".DS_Store", ".gitkeep")
    }


def _parse_int(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
