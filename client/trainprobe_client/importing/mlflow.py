"""An MLflow server or store, through MLflow's own client."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from trainprobe import OptionError
from trainprobe.errors import suggest
from trainprobe.redaction import redact_text
from trainprobe.reporting.events import Rows
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.metrics import metric_name
from trainprobe_client.files.downloading import latest_files
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.importing.sending import Import, PartWriter, digest
from trainprobe_client.transport import run_path
from trainprobe_common import mlflow
from trainprobe_common.errors import ClientError, Refused
from trainprobe_common.schemas import Labels, as_name
from trainprobe_common.stored_files import FileChanges, NewFile, check_name

_PART = "history"
_NAME, _PARENT = "mlflow.runName", "mlflow.parentRunId"
_RUNS_AT_A_TIME = 200


def import_store(
    job: Import, uri: str, source_name: str, experiments: list[str], *, with_files: bool
) -> None:
    """`experiments` are names. With none, all are taken."""
    try:
        source = MlflowClient(uri)
        found = {each.name: each for each in _pages(source.search_experiments)}
        if unknown := [name for name in experiments if name not in found]:
            hint = suggest(unknown[0], found)
            raise OptionError(f"MLflow has no experiment `{unknown[0]}`. {hint}")
        chosen = [found[name] for name in dict.fromkeys(experiments or found)]
        for number, experiment in enumerate(chosen):
            search = partial(source.search_runs, [experiment.experiment_id])
            for count, run in enumerate(_pages(partial(search, max_results=_RUNS_AT_A_TIME))):
                name = f"{experiment.name}/{run.info.run_name or run.info.run_id}"
                # Nothing says how many runs there are, so the bar only nears the experiment's end.
                job.show((number + count / (count + _RUNS_AT_A_TIME)) / len(chosen), name)
                with job.one_run(name, MlflowException):
                    _import_run(job, source, run, experiment.name, source_name)
                    if with_files:
                        _import_files(job, source, run.info.run_id)
    except MlflowException as error:
        raise ClientError(
            redact_text(f"MLflow cannot read {source_name}: {error.message.rstrip('.')}. ")
            + "Check the address, and for a server MLFLOW_TRACKING_TOKEN."
        ) from None
    if not with_files:
        job.notes.append("Artifacts were not asked for. --files brings them.")


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


def _id_here(job: Import, run_id: str) -> str:
    """Its own if it can be, so that a script that resumes it by id goes on working."""
    is_kept = job.project is None and run_id.isascii() and run_id.isalnum()
    return run_id if is_kept and 6 <= len(run_id) <= 40 else digest(job.project, run_id)


def _import_run(job: Import, source: Any, run: Any, experiment: str, source_name: str) -> None:
    """Its bookmark has the number of points so far and, once they are all there, what it was."""
    info, data, run_id = run.info, run.data, _id_here(job, run.info.run_id)
    bookmark = job.bookmarks(run_id).get(_PART, {})
    summary = (sorted(each.items()) for each in (data.params, data.tags, data.metrics))
    version = digest(info.status, info.end_time, *summary)
    state = mlflow.ENDINGS.get(info.status, "running")
    if bookmark.get("version") == version and state != "running":
        return
    project = None if experiment == mlflow.DEFAULT_EXPERIMENT else as_name(experiment) or None
    parent = data.tags.get(_PARENT)
    labels = Labels(
        name=as_name(info.run_name or data.tags.get(_NAME, "")) or None,
        project=job.project or project,
        parent=_id_here(job, parent) if parent else None,
    )
    writer, count = PartWriter(job, run_id, _PART, bookmark), bookmark.get("points", 0)
    active = began = (info.start_time or 0) / 1000
    ended = 0 if state == "running" else (info.end_time or 0) / 1000

    def send(**more: object) -> None:
        writer.send(
            {"points": count, **more},
            labels=labels,
            params=as_settings(mlflow.typed(data.params)),
            environment={"imported from": source_name},
            mlflow_tags={k: v for k, v in data.tags.items() if k not in (_NAME, _PARENT)},
            began_at=began,
            active_at=min(ended or active, time.time()),
            state=state,
            failure=mlflow.FAILURE if state == "failed" else None,
        )

    for key in sorted(data.metrics):
        here = _points_here(job, run_id, key) if bookmark else Counter()
        for point in source.get_metric_history(info.run_id, key):
            step, at, value = point.step, point.timestamp / 1000, point.value
            active = max(active, at)
            if here and here[same := _comparable(step, at, value)]:
                here[same] -= 1
                continue
            writer.add(key, step, at, value)
            count += 1
            if writer.is_full:
                send()
    if bookmark != {"points": count, "version": version}:
        send(version=version)
        inputs, outputs = getattr(run, "inputs", None), getattr(run, "outputs", None)
        job.left_out["dataset"] += len(getattr(inputs, "dataset_inputs", ()))
        job.left_out["logged model"] += len(getattr(outputs, "model_outputs", ()))


def _points_here(job: Import, run_id: str, key: str) -> Counter[tuple[float, float, float | None]]:
    """MLflow sorts a history by time, so what is new in it need not be at its end."""
    try:
        query = {"name": metric_name(key)}
        answer = job.transport.request("GET", run_path(run_id, "/series"), params=query)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return Counter()
    columns = Rows.model_validate_json(answer.content).numbers
    return Counter(map(_comparable, columns["step"], columns["time"], columns["value"]))


def _comparable(step: float, at: float, value: float) -> tuple[float, float, float | None]:
    return float(step), at, None if math.isnan(value) else value


def _import_files(job: Import, source: Any, source_id: str) -> None:
    """One at a time, through a temporary folder. One of the same name and size is not new."""
    run_id = _id_here(job, source_id)
    here = {file.path: file.size for file in latest_files(job.transport, run_id)}
    uploader = Uploader(job.transport, run_id)
    for artifact in _artifacts(source, source_id, None):
        if artifact.path in here and artifact.file_size in (None, here[artifact.path]):
            continue
        try:
            check_name(artifact.path)
        except ValueError:
            job.left_out["file with an unusable name"] += 1
            continue
        with tempfile.TemporaryDirectory() as folder:
            fetched = Path(source.download_artifacts(source_id, artifact.path, folder))
            file = NewFile(path=artifact.path, pieces=uploader.send(fetched))
        uploader.commit(FileChanges(add=[file]))
        job.files += 1
        job.changed.add(run_id)


def _artifacts(source: Any, run_id: str, folder: str | None) -> Iterator[Any]:
    for entry in source.list_artifacts(run_id, folder):
        yield from _artifacts(source, run_id, entry.path) if entry.is_dir else [entry]
