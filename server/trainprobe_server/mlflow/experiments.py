"""MLflow's experiments are projects. The one named Default holds the runs with no project."""

import hashlib
from typing import Any

from sqlalchemy import select, union
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from trainprobe_common.mlflow import DEFAULT_EXPERIMENT
from trainprobe_server.errors import Conflict, NotFound
from trainprobe_server.store.models import Experiment, Run


def id_of(project: str | None) -> str:
    """Derive an experiment's id from its name, so that every project has one."""
    if project in (None, DEFAULT_EXPERIMENT):
        return "0"
    return str(int.from_bytes(hashlib.sha256(f"{project}".encode()).digest()[:6]))


def names(session: Session) -> list[str]:
    in_use = select(Run.project).where(Run.project.is_not(None))
    return sorted({DEFAULT_EXPERIMENT, *session.scalars(union(select(Experiment.name), in_use))})


def with_ids(session: Session, ids: list[str]) -> list[str]:
    known = {id_of(name): name for name in names(session)}
    if unknown := [each for each in ids if each not in known]:
        raise NotFound(f"No experiment has the id {unknown[0][:40]!r}. Look it up by its name.")
    return [known[each] for each in ids]


def with_name(session: Session, name: str) -> str:
    if name.strip() not in names(session):
        raise NotFound(f"There is no experiment {name[:200]!r}. `mlflow.set_experiment` makes one.")
    return name.strip()


def create(session: Session, name: str) -> None:
    exists = Conflict(f"The experiment {name!r} exists already. Look it up by its name.")
    if name in names(session):
        raise exists
    session.add(Experiment(name=name))
    try:
        session.flush()
    except IntegrityError:
        raise exists from None


def describe(name: str) -> dict[str, Any]:
    return {
        "experiment_id": id_of(name),
        "name": name,
        "artifact_location": "mlflow-artifacts:/",
        "lifecycle_stage": "active",
    }
