"""How a run stores MLflow's tags, which are key-value pairs.

Three of them are its name, parent and note. The user's become tags of the form `key=value`.
MLflow's system tags, and any that do not fit in a tag, go in `Run.environment`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from trainprobe.redaction import redact
from trainprobe_common import limits
from trainprobe_common.schemas import as_name
from trainprobe_server.store.models import Run, Tag
from trainprobe_server.store.runs import params

NAME, PARENT, NOTE = "mlflow.runName", "mlflow.parentRunId", "mlflow.note.content"


def put(run: Run, tags: Mapping[str, str]) -> None:
    for key, value in redact(tags).items():
        remove(run, key)
        label = label_of(key, value)
        if key == NAME:
            run.name = as_name(value) or run.name
        elif key == PARENT and re.fullmatch(r"[0-9A-Za-z]{6,40}", value):
            run.parent = value
        elif key == NOTE:
            run.note = value[: limits.NOTE_CHARACTERS]
        elif _fits(key, label) and len(run.tags) < limits.TAGS_PER_RUN:
            run.tags.append(Tag(name=label))
        else:
            run.environment = run.environment | {key: value}
    params.check_size(run.environment, "tags")


def remove(run: Run, key: str) -> None:
    run.tags = [tag for tag in run.tags if tag.name.partition("=")[0] != key]
    run.environment = {name: value for name, value in run.environment.items() if name != key}
    if key == PARENT:
        run.parent = None
    elif key == NOTE:
        run.note = ""


def of(run: Run, labels: Iterable[str]) -> dict[str, str]:
    """Return the run's tags in MLflow's form. `labels` are the names of its trainprobe tags."""
    facts: dict[str, Any] = run.environment | {NAME: run.name, PARENT: run.parent}
    facts |= {NOTE: run.note or None, **dict(label.partition("=")[::2] for label in labels)}
    return {key: value for key, value in facts.items() if isinstance(value, str)}


def label_of(key: str, value: str) -> str:
    return f"{key}={value}" if value else key


def _fits(key: str, label: str) -> bool:
    return not key.startswith("mlflow.") and "=" not in key and as_name(label) == label
