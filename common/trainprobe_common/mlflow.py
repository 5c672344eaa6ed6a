"""What MLflow's words mean here, both for its client and for an import."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from trainprobe.failure import Failure

#: The project that MLflow's runs are in when nobody has named one.
DEFAULT_EXPERIMENT = "Default"
ENDINGS: dict[str, Literal["succeeded", "failed", "cancelled"]] = {
    "FINISHED": "succeeded",
    "FAILED": "failed",
    "KILLED": "cancelled",
}
FAILURE = Failure(cause="MLflow's client marked it as failed, and gives no reason.")
_CONSTANTS = {"True": True, "False": False, "None": None}


def typed(params: Mapping[str, str]) -> dict[str, Any]:
    """MLflow keeps `str` of each param. That is undone wherever `str` gives the same text again.

    >>> typed({"lr": "1e-05", "width": "64", "amp": "True", "id": "007", "clip": "inf"})
    {'lr': 1e-05, 'width': 64, 'amp': True, 'id': '007', 'clip': 'inf'}
    """
    return {key: _CONSTANTS.get(text, _number(text)) for key, text in params.items()}


def _number(text: str) -> float | str:
    try:
        number = int(text) if text.lstrip("-").isdigit() and len(text) < 19 else float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) and str(number) == text else text
