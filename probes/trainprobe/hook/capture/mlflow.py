"""Record what a script logs to MLflow. Its top-level functions all go through `MlflowClient`."""

import posixpath
from pathlib import Path
from typing import Any

from . import recording
from .media import Image
from .outbox import saved_name
from .tapping import tap


def install() -> None:
    for listener in (log_metric, log_param, log_batch, log_artifact, log_artifacts, log_image):
        tap(f"mlflow.tracking.client:MlflowClient.{listener.__name__}", listener)


# Each listener has the name and the arguments of the client's method that it records.


def log_metric(
    _client: Any,
    run_id: str,
    key: str,
    value: Any,
    timestamp: Any = None,
    step: Any = None,
    *_: Any,
    **__: Any,
) -> None:
    number = float(value.item() if hasattr(value, "item") else value)
    recording.source("mlflow", run_id).log({key: number}, int(step or 0))


def log_param(_client: Any, run_id: str, key: str, value: Any, *_: Any, **__: Any) -> None:
    recording.source("mlflow", run_id).configure({key: _parse_param(value)})


def log_batch(
    client: Any, run_id: str, metrics: Any = (), params: Any = (), *_: Any, **__: Any
) -> None:
    # MLflow repeats a point for each model that it is linked to.
    for key, step, value in dict.fromkeys((m.key, m.step, m.value) for m in metrics):
        log_metric(client, run_id, key, value, step=step)
    recording.source("mlflow", run_id).configure(
        {each.key: _parse_param(each.value) for each in params}
    )


def log_artifact(_client: Any, run_id: str, local_path: Any, artifact_path: Any = None) -> None:
    path = Path(local_path)
    name = saved_name(path, posixpath.join(artifact_path or "", path.name))
    recording.source("mlflow", run_id).save(path, name)


def log_artifacts(_client: Any, run_id: str, local_dir: Any, artifact_path: Any = None) -> None:
    path = Path(local_dir)
    recording.source("mlflow", run_id).save(path, saved_name(path, artifact_path or "artifacts"))


def log_image(
    _client: Any,
    run_id: str,
    image: Any,
    artifact_file: Any = None,
    key: Any = None,
    step: Any = None,
    *_: Any,
    **__: Any,
) -> None:
    picture = Image(image.to_pil() if hasattr(image, "to_pil") else image)
    recording.source("mlflow", run_id).log({key or artifact_file: [picture]}, int(step or 0))


def _parse_param(value: Any) -> Any:
    """Restore a number, a boolean or `None` from the text that MLflow makes of every param."""
    for kind in (int, float, {"True": True, "False": False, "None": None}.__getitem__):
        try:
            if str(typed := kind(value)) == value:
                return typed
        except (ValueError, TypeError, KeyError, OverflowError):
            continue
    return value
