"""How MLflow's concepts map to trainprobe's, both for MLflow's client and for imports."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from trainprobe.failure import Failure

#: MLflow's name for the experiment of runs that were given none.
DEFAULT_EXPERIMENT = "Default"
#: The `claim_id` of the segment of a run that was imported from MLflow.
IMPORTED_PART = "history"
#: The prefix of the `claim_id` of each segment that MLflow's client writes.
CLIENT_CLAIM_PREFIX = "mlflow:"
FINAL_STATES: dict[str, Literal["succeeded", "failed", "cancelled"]] = {
    "FINISHED": "succeeded",
    "FAILED": "failed",
    "KILLED": "cancelled",
}
FAILURE = Failure(cause="MLflow's client marked it as failed, and gives no reason.")
#: Followed by a logged model's id, these are the tags for its name and its creation time.
MODEL_NAME, MODEL_CREATED = "mlflow.model.", "mlflow.modelCreated."
_CONSTANTS = {"True": True, "False": False, "None": None}


def restore_types(params: Mapping[str, str]) -> dict[str, Any]:
    """Restore the types of params, which MLflow stores as strings.

    A value is converted only if `str` of the result gives the same string back.

    >>> restore_types({"lr": "1e-05", "width": "64", "amp": "True", "id": "007", "clip": "inf"})
    {'lr': 1e-05, 'width': 64, 'amp': True, 'id': '007', 'clip': 'inf'}
    """
    return {key: _CONSTANTS.get(text, _number(text)) for key, text in params.items()}


def runs_in_experiment(folder: Path) -> Iterator[Path]:
    """Yield the run folders of an experiment in `mlruns`.

    A folder with only `artifacts` is skipped: its run is stored in a database.
    """
    for run in folder.glob("[0-9a-f]" * 32):
        if any((run / name).exists() for name in ("meta.yaml", "metrics", "params", "tags")):
            yield run


def model_folder(name: str, model_id: str) -> str:
    """Return a logged model's folder among its run's files. Models may share a name."""
    return f"models/{name}/{model_id}"


def model_tags(model_id: str, name: str, milliseconds: int) -> dict[str, str]:
    return {MODEL_NAME + model_id: name, MODEL_CREATED + model_id: str(milliseconds)}


def _number(text: str) -> float | str:
    try:
        number = int(text) if text.lstrip("-").isdigit() and len(text) < 19 else float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) and str(number) == text else text
