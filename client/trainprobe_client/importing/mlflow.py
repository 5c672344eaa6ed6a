"""Import from an MLflow server or database, through MLflow's client, or from an `mlruns` folder."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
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
from trainprobe_client.importing import mlruns
from trainprobe_client.importing.mlflow_runs import ArtifactFinder, LoggedModel, MlflowRun, Point
from trainprobe_client.importing.sending import Import, PartWriter, SourceFile, digest
from trainprobe_client.transport import run_path
from trainprobe_common import mlflow
from trainprobe_common.errors import ClientError, Refused
from trainprobe_common.schemas import Labels, as_name

_NAME_TAG, _PARENT_TAG = "mlflow.runName", "mlflow.parentRunId"
_PAGE_SIZE = 200


def import_store(job: Import, uri: str, source: Path | str, experiments: list[str]) -> None:
    """Import the named experiments, or all if none is named. `source` is what the user typed."""
    shown, is_local = redact_text(str(source)), isinstance(source, Path)
    missing = partial(job.left_out.update, ["artifact folder that is empty or not here"])
    artifacts = ArtifactFinder(uri, Path(source).parent if is_local else None, missing)
    try:
        found: list[Any]
        if is_local and Path(source).is_dir():
            found = mlruns.experiments_in(Path(source), job, artifacts)
        else:
            client = MlflowClient(uri)
            found = [
                _ClientExperiment(client, each, artifacts)
                for each in _paginate(client.search_experiments)
            ]
        names = [each.name for each in found]
        if unknown := [name for name in experiments if name not in names]:
            hint = suggest(unknown[0], names)
            raise OptionError(f"MLflow has no experiment `{unknown[0]}`. {hint}")
        chosen = [each for each in found if each.name in (experiments or names)]
        for number, experiment in enumerate(chosen):
            for count, (name, read) in enumerate(experiment.runs()):
                title = f"{experiment.name}/{name}"
                # The number of runs is unknown, so progress only approaches the experiment's end.
                job.show_progress((number + count / (count + _PAGE_SIZE)) / len(chosen), title)
                with job.isolating_errors(title, MlflowException):
                    if run := read():
                        _import_run(job, run, experiment.name, shown)
                        if job.with_files:
                            job.add_files(_target_id(job, run.id), _files_of(run))
    except MlflowException as error:
        raise ClientError(
            redact_text(f"MLflow cannot read {shown}: {error.message.rstrip('.')}. ")
            + "Check the address, and for a server MLFLOW_TRACKING_TOKEN."
        ) from None
    if not job.with_files:
        job.notes.append("Artifacts were not imported. --files brings them.")


class _ClientExperiment:
    """An experiment on a server or in a database, read through MLflow's client."""

    def __init__(self, client: Any, experiment: Any, artifacts: ArtifactFinder) -> None:
        self._client, self._ids, self._artifacts = client, [experiment.experiment_id], artifacts
        self.name: str = experiment.name

    def runs(self) -> Iterator[tuple[str, Callable[[], MlflowRun]]]:
        for run in _paginate(partial(self._client.search_runs, self._ids, max_results=_PAGE_SIZE)):
            yield run.info.run_name or run.info.run_id, partial(self._read, run)

    def _read(self, run: Any) -> MlflowRun:
        info, data = run.info, run.data
        return MlflowRun(
            id=info.run_id,
            name=info.run_name or data.tags.get(_NAME_TAG, ""),
            status=info.status,
            start_time=info.start_time,
            end_time=info.end_time,
            params=data.params,
            tags=data.tags,
            metrics=data.metrics,
            history=partial(self._history, info.run_id),
            files=partial(self._artifacts.list_files, info.artifact_uri, ended_ms=info.end_time),
            models=lambda: self._models[info.run_id],
            datasets=len(getattr(run.inputs, "dataset_inputs", ())),
        )

    def _history(self, run_id: str, key: str) -> Iterator[Point]:
        for point in self._client.get_metric_history(run_id, key):
            yield point.step, point.timestamp, point.value

    @cached_property
    def _models(self) -> defaultdict[str, list[LoggedModel]]:
        """The experiment's logged models, by the id of the run that logged them."""
        found = defaultdict(list)
        try:
            for model in _paginate(partial(self._client.search_logged_models, self._ids)):
                files = partial(
                    self._artifacts.list_files,
                    model.artifact_location,
                    ended_ms=model.last_updated_timestamp,
                )
                found[model.source_run_id].append(
                    LoggedModel(model.model_id, model.name, model.creation_timestamp, files)
                )
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":  # before MLflow 3, models are artifacts
                raise
        return found


def _paginate(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


def _files_of(run: MlflowRun) -> Iterator[SourceFile]:
    yield from run.files()
    for model in run.models():
        yield from model.files(mlflow.model_folder(model.name, model.id) + "/")


def _target_id(job: Import, run_id: str) -> str:
    """Return the run's id on this server. Keep MLflow's if possible, so scripts can resume it."""
    is_kept = run_id.isascii() and run_id.isalnum() and 6 <= len(run_id) <= 40
    preferred = run_id if is_kept else digest(None, run_id)
    return job.target_id(preferred, in_project=job.project and digest(job.project, run_id))


def _import_run(job: Import, run: MlflowRun, experiment: str, source_name: str) -> None:
    """Import what is new in one run.

    The bookmark holds the number of points imported so far. After a complete import it also holds a
    `version`, a digest that changes when the run does.
    """
    run_id = _target_id(job, run.id)
    bookmark = job.bookmarks(run_id).get(mlflow.IMPORTED_PART, {})
    summary = (sorted(each.items()) for each in (run.params, run.tags, run.metrics))
    version = digest(run.status, run.end_time, *summary)
    state = mlflow.FINAL_STATES.get(run.status, "running")
    models = run.models() if job.with_files else []
    has_new_models = len(models) > bookmark.get("models", 0)
    if bookmark.get("version") == version and state != "running" and not has_new_models:
        return
    tags = {k: v for k, v in run.tags.items() if k not in (_NAME_TAG, _PARENT_TAG)}
    for model in models:
        tags |= mlflow.model_tags(model.id, model.name, model.created)
    project = None if experiment == mlflow.DEFAULT_EXPERIMENT else as_name(experiment) or None
    parent = run.tags.get(_PARENT_TAG)
    labels = Labels(
        name=as_name(run.name) or None,
        project=job.project or project,
        parent=_target_id(job, parent) if parent else None,
    )
    writer = PartWriter(job, run_id, mlflow.IMPORTED_PART, bookmark)
    count = bookmark.get("points", 0)
    active = began = (run.start_time or 0) / 1000
    ended = 0 if state == "running" else (run.end_time or 0) / 1000

    def send(**more: object) -> None:
        writer.send(
            {"points": count, **more},
            labels=labels,
            params=as_settings(mlflow.restore_types(run.params)),
            environment={"imported from": source_name},
            mlflow_tags=tags,
            began_at=began,
            active_at=min(ended or active, time.time()),
            state=state,
            failure=mlflow.FAILURE if state == "failed" else None,
        )

    for key in sorted(run.metrics):
        imported = _imported_points(job, run_id, key) if bookmark else Counter()
        for step, milliseconds, value in _deduplicate(run.history(key)):
            active = max(active, timestamp := milliseconds / 1000)
            if imported and imported[point := _point_key(step, timestamp, value)]:
                imported[point] -= 1
                continue
            writer.add(key, step, timestamp, value)
            count += 1
            if writer.is_full:
                send()
    if has_new_models or (bookmark.get("points"), bookmark.get("version")) != (count, version):
        send(version=version, models=max(len(models), bookmark.get("models", 0)))
        job.left_out["dataset"] += run.datasets


def _imported_points(
    job: Import, run_id: str, key: str
) -> Counter[tuple[float, float, float | None]]:
    """Count the metric's points that are already imported.

    MLflow sorts a history by time, so its new points need not be at its end.
    """
    try:
        query = {"name": metric_name(key)}
        response = job.transport.request("GET", run_path(run_id, "/series"), params=query)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return Counter()
    columns = Rows.model_validate_json(response.content).numbers
    return Counter(map(_point_key, columns["step"], columns["time"], columns["value"]))


def _point_key(step: float, timestamp: float, value: float) -> tuple[float, float, float | None]:
    return float(step), timestamp, None if math.isnan(value) else value


def _deduplicate(points: Iterable[Point]) -> Iterable[Point]:
    """Drop duplicates. `log_model` logs a step's points again, and `mlruns` keeps both copies."""
    return dict.fromkeys(points)
