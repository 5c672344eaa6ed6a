"""A run's params as rows, so that SQLite and PostgreSQL filter and sort by them alike."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from sqlalchemy import delete, insert
from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_server.errors import TooLarge
from trainprobe_server.store.models import Param, Run

#: Python's spellings, which MLflow's client sends, mapped to JSON's.
PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
# A number with no padding zeros: "007" is an id, and "1.10" is a version.
_PLAIN_NUMBER = re.compile(
    r"[-+]?(0|[1-9]\d*|(?=\.\d))(\.(0|\d*[1-9])?|(\.\d*)?[eE][-+]?\d{1,3})?", re.ASCII
)


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested settings to dotted names.

    >>> flatten({"net": {"width": 8, "sizes": [1, 2]}, "amp": True})
    {'net.width': 8, 'net.sizes': [1, 2], 'amp': True}
    """
    return dict(_leaves(settings, ""))


def as_number(value: Any) -> float | None:
    """Return the value as a finite float, or `None`. Strings count: YAML reads 1e-3 as one."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def canonical(value: Any) -> float | str:
    """Return the form in which params are compared. It is a float only if that loses no digit.

    >>> [canonical(each) for each in ("1e-3", 0.001, "1.1", "1.10", "007", "True", [1, 2])]
    [0.001, 0.001, 1.1, '1.10', '007', 'true', '[1,2]']
    >>> canonical(10**18), canonical(2**62 + 1)
    (1e+18, '4611686018427387905')
    """
    if isinstance(value, float):
        return value
    text = as_text(value)
    number = as_number(text) if _PLAIN_NUMBER.fullmatch(text) else None
    if number is not None and Decimal(repr(number)) == Decimal(text):
        return number
    return PYTHON_CONSTANTS.get(text, text)


def canonical_of_row(number: float | None, text: str | None) -> float | str | None:
    """Return the canonical form of a `Param` row, or `None` for a run that lacks the param."""
    return number if text is None else canonical(text)


def check_size(settings: Mapping[str, Any], what: str) -> None:
    """Raise if settings that arrived over several requests have grown past the limit."""
    if len(as_text(settings)) > limits.SETTINGS_CHARACTERS:
        raise TooLarge(
            f"A run's {what} may have {limits.SETTINGS_CHARACTERS:,} characters in all. "
            "Keep long ones in a file."
        )


def index(session: Session, run: Run) -> None:
    """Rebuild the run's `Param` rows. Call this whenever its params change."""
    records = []
    for name, value in flatten(run.params).items():
        if len(name) <= limits.SEARCH_CHARACTERS:
            number = as_number(value)
            is_exact = isinstance(value, float) or (type(value) is int and abs(value) < 2**53)
            text = None if is_exact and number is not None else as_text(value)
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
