"""An MLflow server or database, through MLflow's own client; or an `mlruns` folder."""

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
from trainprobe_client.importing.mlflow_runs import Artifacts, LoggedModel, MlflowRun, Point
from trainprobe_client.importing.sending import Import, PartWriter, SourceFile, digest
from trainprobe_client.transport import run_path
from trainprobe_common import mlflow
from trainprobe_common.errors import ClientError, Refused
from trainprobe_common.schemas import Labels, as_name

_NAME, _PARENT = "mlflow.runName", "mlflow.parentRunId"
_RUNS_AT_A_TIME = 200


def import_store(job: Import, uri: str, source: Path | str, experiments: list[str]) -> None:
    """`source` is what the user named. `experiments` are names: with none, all are taken."""
    shown, is_local = redact_text(str(source)), isinstance(source, Path)
    missing = partial(job.left_out.update, ["artifact folder that is empty or not here"])
    artifacts = Artifacts(uri, Path(source).parent if is_local else None, missing)
    try:
        found: list[Any]
        if is_local and Path(source).is_dir():
            found = mlruns.experiments_in(Path(source), job, artifacts)
        else:
            client = MlflowClient(uri)
            found = [
                _Experiment(client, each, artifacts) for each in _pages(client.search_experiments)
            ]
        names = [each.name for each in found]
        if unknown := [name for name in experiments if name not in names]:
            hint = suggest(unknown[0], names)
            raise OptionError(f"MLflow has no experiment `{unknown[0]}`. {hint}")
        chosen = [each for each in found if each.name in (experiments or names)]
        for number, experiment in enumerate(chosen):
            for count, (name, read) in enumerate(experiment.runs()):
                title = f"{experiment.name}/{name}"
                # Nothing says how many runs there are, so the bar only nears the experiment's end.
                job.show((number + count / (count + _RUNS_AT_A_TIME)) / len(chosen), title)
                with job.one_run(title, MlflowException):
                    if run := read():
                        _import_run(job, run, experiment.name, shown)
                        if job.with_files:
                            job.add_files(_id_here(job, run.id), _files_of(run))
    except MlflowException as error:
        raise ClientError(
            redact_text(f"MLflow cannot read {shown}: {error.message.rstrip('.')}. ")
            + "Check the address, and for a server MLFLOW_TRACKING_TOKEN."
        ) from None
    if not job.with_files:
        job.notes.append("Artifacts were not asked for. --files brings them.")


class _Experiment:
    """Of a server or a database."""

    def __init__(self, client: Any, about: Any, artifacts: Artifacts) -> None:
        self._client, self._ids, self._artifacts = client, [about.experiment_id], artifacts
        self.name: str = about.name

    def runs(self) -> Iterator[tuple[str, Callable[[], MlflowRun]]]:
        for run in _pages(
            partial(self._client.search_runs, self._ids, max_results=_RUNS_AT_A_TIME)
        ):
            yield run.info.run_name or run.info.run_id, partial(self._read, run)

    def _read(self, run: Any) -> MlflowRun:
        info, data = run.info, run.data
        return MlflowRun(
            id=info.run_id,
            name=info.run_name or data.tags.get(_NAME, ""),
            status=info.status,
            start_time=info.start_time,
            end_time=info.end_time,
            params=data.params,
            tags=data.tags,
            metrics=data.metrics,
            history=partial(self._history, info.run_id),
            files=partial(self._artifacts.at, info.artifact_uri),
            models=lambda: self._models[info.run_id],
            datasets=len(getattr(run.inputs, "dataset_inputs", ())),
        )

    def _history(self, run_id: str, key: str) -> Iterator[Point]:
        for point in self._client.get_metric_history(run_id, key):
            yield point.step, point.timestamp, point.value

    @cached_property
    def _models(self) -> defaultdict[str, list[LoggedModel]]:
        """By the run that logged them."""
        found = defaultdict(list)
        try:
            for model in _pages(partial(self._client.search_logged_models, self._ids)):
                files = partial(self._artifacts.at, model.artifact_location)
                found[model.source_run_id].append(
                    LoggedModel(model.model_id, model.name, model.creation_timestamp, files)
                )
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":  # before MLflow 3, they are artifacts
                raise
        return found


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


def _files_of(run: MlflowRun) -> Iterator[SourceFile]:
    yield from run.files()
    for model in run.models():
        yield from model.files(mlflow.model_folder(model.name, model.id) + "/")


def _id_here(job: Import, run_id: str) -> str:
    """Its own if it can be, so that a script that resumes it by id goes on working."""
    is_kept = run_id.isascii() and run_id.isalnum() and 6 <= len(run_id) <= 40
    own = run_id if is_kept else digest(None, run_id)
    return job.id_here(own, in_project=job.project and digest(job.project, run_id))


def _import_run(job: Import, run: MlflowRun, experiment: str, source_name: str) -> None:
    """Its bookmark has the number of points so far and, once they are all there, what it was."""
    run_id = _id_here(job, run.id)
    bookmark = job.bookmarks(run_id).get(mlflow.IMPORTED_PART, {})
    summary = (sorted(each.items()) for each in (run.params, run.tags, run.metrics))
    version = digest(run.status, run.end_time, *summary)
    state = mlflow.ENDINGS.get(run.status, "running")
    models = run.models() if job.with_files else []
    has_new_models = len(models) > bookmark.get("models", 0)
    if bookmark.get("version") == version and state != "running" and not has_new_models:
        return
    tags = {k: v for k, v in run.tags.items() if k not in (_NAME, _PARENT)}
    for model in models:
        tags |= mlflow.model_tags(model.id, model.name, model.created)
    project = None if experiment == mlflow.DEFAULT_EXPERIMENT else as_name(experiment) or None
    parent = run.tags.get(_PARENT)
    labels = Labels(
        name=as_name(run.name) or None,
        project=job.project or project,
        parent=_id_here(job, parent) if parent else None,
    )
    writer, count = (
        PartWriter(job, run_id, mlflow.IMPORTED_PART, bookmark),
        bookmark.get("points", 0),
    )
    active = began = (run.start_time or 0) / 1000
    ended = 0 if state == "running" else (run.end_time or 0) / 1000

    def send(**more: object) -> None:
        writer.send(
            {"points": count, **more},
            labels=labels,
            params=as_settings(mlflow.typed(run.params)),
            environment={"imported from": source_name},
            mlflow_tags=tags,
            began_at=began,
            active_at=min(ended or active, time.time()),
            state=state,
            failure=mlflow.FAILURE if state == "failed" else None,
        )

    for key in sorted(run.metrics):
        here = _points_here(job, run_id, key) if bookmark else Counter()
        for step, milliseconds, value in _once_each(run.history(key)):
            active = max(active, at := milliseconds / 1000)
            if here and here[same := _comparable(step, at, value)]:
                here[same] -= 1
                continue
            writer.add(key, step, at, value)
            count += 1
            if writer.is_full:
                send()
    if has_new_models or (bookmark.get("points"), bookmark.get("version")) != (count, version):
        send(version=version, models=max(len(models), bookmark.get("models", 0)))
        job.left_out["dataset"] += run.datasets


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


def _once_each(points: Iterable[Point]) -> Iterable[Point]:
    """`log_model` writes a step's points again. MLflow's databases keep one, its folders two."""
    return dict.fromkeys(points)
