"""What MLflow's words mean here, both for its client and for an import."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from trainprobe.failure import Failure

#: The project that MLflow's runs are in when nobody has named one.
DEFAULT_EXPERIMENT = "Default"
#: The `claim_id` of an imported run's segment, and what those of MLflow's client begin with.
IMPORTED_PART, CLIENTS_PART = "history", "mlflow:"
FINAL_STATES: dict[str, Literal["succeeded", "failed", "cancelled"]] = {
    "FINISHED": "succeeded",
    "FAILED": "failed",
    "KILLED": "cancelled",
}
FAILURE = Failure(cause="MLflow's client marked it as failed, and gives no reason.")
#: Before a logged model's id, these are the tags that give its name and when it was made.
MODEL_NAME, MODEL_CREATED = "mlflow.model.", "mlflow.modelCreated."
_CONSTANTS = {"True": True, "False": False, "None": None}


def restore_types(params: Mapping[str, str]) -> dict[str, Any]:
    """MLflow keeps `str` of each param. That is undone wherever `str` gives the same text again.

    >>> restore_types({"lr": "1e-05", "width": "64", "amp": "True", "id": "007", "clip": "inf"})
    {'lr': 1e-05, 'width': 64, 'amp': True, 'id': '007', 'clip': 'inf'}
    """
    return {key: _CONSTANTS.get(text, _number(text)) for key, text in params.items()}


def runs_in_experiment(folder: Path) -> Iterator[Path]:
    """In `mlruns`. A folder that has only `artifacts` belongs to a run in a database."""
    for run in folder.glob("[0-9a-f]" * 32):
        if any((run / name).exists() for name in ("meta.yaml", "metrics", "params", "tags")):
            yield run


def model_folder(name: str, model_id: str) -> str:
    """Where a logged model lies among its run's files. A run may log several of one name."""
    return f"models/{name}/{model_id}"


def model_tags(model_id: str, name: str, milliseconds: int) -> dict[str, str]:
    return {MODEL_NAME + model_id: name, MODEL_CREATED + model_id: str(milliseconds)}


def _number(text: str) -> float | str:
    try:
        number = int(text) if text.lstrip("-").isdigit() and len(text) < 19 else float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) and str(number) == text else text
