"""A run's params as rows, so that both databases filter and sort by them alike."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_server.errors import TooLarge
from trainprobe_server.store.models import Param, Run


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """
    >>> flatten({"net": {"width": 8, "sizes": [1, 2]}, "amp": True})
    {'net.width': 8, 'net.sizes': [1, 2], 'amp': True}
    """
    return dict(_leaves(settings, ""))


def as_number(value: Any) -> float | None:
    """Also of text: YAML reads 1e-3 as that."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def check_size(settings: Mapping[str, Any], what: str) -> None:
    """For settings that arrive a few at a time."""
    if len(as_text(settings)) > limits.SETTINGS_CHARACTERS:
        raise TooLarge(
            f"A run's {what} may have {limits.SETTINGS_CHARACTERS:,} characters in all. "
            "Keep long ones in a file."
        )


def index(session: Session, run: Run) -> None:
    """Call it whenever the run's params have changed."""
    records = []
    for name, value in flatten(run.params).items():
        if len(name) <= limits.SEARCH_CHARACTERS:
            number = as_number(value)
            text = as_text(value) if number is None or isinstance(value, str) else None
            records.append({"run_id": run.id, "name": name, "number": number, "text": text})
    session.connection().execute(delete(Param).where(Param.run_id == run.id))
    if records:
        session.connection().execute(insert(Param), records)


def _leaves(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
