"""Creating, finding and describing runs."""

from typing import Any

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from trainprobe_common import schemas
from trainprobe_server.errors import Forbidden, Gone, NotFound
from trainprobe_server.store.models import DeletedRun, Run, Tag, User

_RESOURCES = list(schemas.Resources.model_fields)
_DESCRIBED = [
    name
    for name in (*schemas.Run.model_fields, *_RESOURCES, "external", "slots")
    if name in Run.__mapper__.columns
]
COLUMNS = [*(getattr(Run, name).label(name) for name in _DESCRIBED), User.name.label("owner")]
# Built once, since every write of MLflow's client runs it.
_LOCKED = select(Run).where(Run.id == bindparam("run")).with_for_update(of=Run)


def new_run(run_id: str, owner: User, labels: schemas.Labels, fallback_name: str) -> Run:
    return Run(
        id=run_id,
        owner_id=owner.id,
        name=labels.name or fallback_name,
        project=labels.project,
        group=labels.group,
        parent=labels.parent,
        tags=[Tag(name=name) for name in set(labels.tags)],
    )


def new_tracked_run(run_id: str, owner: User, *, created_at: float) -> Run:
    """Return an empty tracked run, for data from another tracker."""
    run = new_run(run_id, owner, schemas.Labels(), run_id)
    run.kind, run.probe_kind, run.probe = "tracked", "track", {"kind": "track"}
    run.params, run.environment, run.seed, run.created_at = {}, {}, 0, created_at
    return run


def get(session: Session, run_id: str, *, lock: bool = False) -> Run:
    if run_id.isalnum():
        run = session.scalar(_LOCKED, {"run": run_id}) if lock else session.get(Run, run_id)
        if run:
            return run
    raise NotFound(f"There is no run {run_id[:40]!r}. `trainprobe list` shows the runs.")


def refuse_deleted(session: Session, run_id: str) -> None:
    """Raise `Gone` if the run was deleted, upon which a sender drops its files.

    This does not raise if a later process resumed the run under a new id, since the files may be
    that process's.
    """
    deleted = session.get(DeletedRun, run_id) if run_id.isalnum() else None
    while deleted and (later := session.get(DeletedRun, deleted.successor)):
        deleted = later
    if deleted and not session.get(Run, deleted.successor):
        raise Gone(f"Run {run_id} has been deleted.")


def lock_for_user(session: Session, run_id: str, user: User) -> Run:
    """Lock and return the run, or raise unless the user is its owner or an admin."""
    run = get(session, run_id, lock=True)
    if run.owner_id != user.id and user.role != "admin":
        raise Forbidden(f"This run is {run.owner.name}'s. Only they or an admin can change it.")
    return run


def unfinished_in(session: Session, group: str, user: User) -> tuple[list[Run], int]:
    """Return the group's unfinished runs that the user may change, locked, and count the others."""
    if not session.scalar(select(Run.id).where(Run.group == group).limit(1)):
        raise NotFound(f"No run is in the group {group!r}. A grid's is shown when it is submitted.")
    unfinished = select(Run).where(Run.group == group, Run.state.not_in(schemas.ENDED))
    found = session.scalars(unfinished.order_by(Run.id).with_for_update(of=Run)).all()
    mine = [run for run in found if run.owner_id == user.id or user.role == "admin"]
    return mine, len(found) - len(mine)


def describe(run: Run, waiting: schemas.Waiting | None = None) -> schemas.Run:
    fields = {name: getattr(run, name) for name in _DESCRIBED}
    return from_row(fields | {"owner": run.owner.name}, [tag.name for tag in run.tags], waiting)


def from_row(
    fields: dict[str, Any], tags: list[str], waiting: schemas.Waiting | None
) -> schemas.Run:
    """Describe a run from the values of `COLUMNS`, which are faster to read than ORM objects."""
    fields = fields | {"gpus": fields["slots"] or 1}
    resources = None if fields["external"] else {name: fields[name] for name in _RESOURCES}
    return schemas.Run.model_validate(
        fields
        | {
            "tags": sorted(tags),
            "terms": resources,
            "tracked": fields["external"],
            "waiting": waiting,
        }
    )


def resources_of(run: Run) -> schemas.Resources:
    return schemas.Resources.model_validate(run, from_attributes=True)
