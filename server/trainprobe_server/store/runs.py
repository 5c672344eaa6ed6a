"""Making, finding and describing runs."""

from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe_common import archive, limits, schemas
from trainprobe_server.errors import Forbidden, Invalid, NotFound, TooMany
from trainprobe_server.store import bundles, lifecycle, params
from trainprobe_server.store.models import Bundle, Run, Tag, User

_SOURCE_FILE = "workload.py"
_TERMS = list(schemas.Terms.model_fields)
_DESCRIBED = [
    name
    for name in (*schemas.Run.model_fields, *_TERMS, "external")
    if name in Run.__mapper__.columns
]
COLUMNS = [*(getattr(Run, name).label(name) for name in _DESCRIBED), User.name.label("owner")]


def create(
    session: Session,
    owner: User,
    submission: schemas.Submission,
    idempotency_key: str | None,
    most_queued: int,
) -> Run:
    # Holding the owner's row makes a retry wait for the request that it repeats.
    session.get(User, owner.id, with_for_update={"key_share": True})
    if idempotency_key:
        same = select(Run).where(Run.owner_id == owner.id, Run.idempotency_key == idempotency_key)
        if earlier := session.scalar(same):
            return earlier
    waiting = select(func.count()).where(Run.state == "queued", Run.owner_id == owner.id)
    if (session.scalar(waiting) or 0) >= most_queued:
        raise TooMany(f"You have {most_queued:,} runs waiting, which is the limit. Cancel some.")
    if submission.parent and session.get(Run, submission.parent) is None:
        raise Invalid("parent", "There is no run of that id")
    code = _stored_code(session, submission)
    run = labelled(schemas.new_run_id(), owner, submission, _name_for(code))
    run.idempotency_key = idempotency_key
    run.kind, run.probe_kind = "probe", submission.probe.kind
    run.probe = submission.probe.model_dump(mode="json")
    run.params, run.seed = submission.params, submission.seed
    run.code = code.model_dump(mode="json")
    run.bundle_digest = code.bundle.digest if code.bundle else None
    for name in _TERMS:
        setattr(run, name, getattr(submission, name))
    lifecycle.enqueue(session, run)
    params.index(session, run)
    return run


def labelled(run_id: str, owner: User, labels: schemas.Labels, fallback_name: str) -> Run:
    return Run(
        id=run_id,
        owner_id=owner.id,
        name=labels.name or fallback_name,
        project=labels.project,
        group=labels.group,
        parent=labels.parent,
        tags=[Tag(name=name) for name in set(labels.tags)],
    )


def get(session: Session, run_id: str, *, lock: bool = False) -> Run:
    locking = {"of": Run} if lock else None
    if run_id.isalnum() and (run := session.get(Run, run_id, with_for_update=locking)):
        return run
    raise NotFound(f"There is no run {run_id[:40]!r}. `trainprobe list` shows the runs.")


def own(session: Session, run_id: str, user: User) -> Run:
    """The run, locked, if this user may change it."""
    run = get(session, run_id, lock=True)
    if run.owner_id != user.id and user.role != "admin":
        raise Forbidden(f"This run is {run.owner.name}'s. Only they or an admin can change it.")
    return run


def describe(run: Run, waiting: schemas.Waiting | None = None) -> schemas.Run:
    fields = {name: getattr(run, name) for name in _DESCRIBED}
    return from_row(fields | {"owner": run.owner.name}, [tag.name for tag in run.tags], waiting)


def from_row(
    fields: dict[str, Any], tags: list[str], waiting: schemas.Waiting | None
) -> schemas.Run:
    """From the values of `COLUMNS`. For a list, reading those is quicker than loading runs."""
    terms = None if fields["external"] else {name: fields[name] for name in _TERMS}
    return schemas.Run.model_validate(
        fields
        | {"tags": sorted(tags), "terms": terms, "tracked": fields["external"], "waiting": waiting}
    )


def terms_of(run: Run) -> schemas.Terms:
    return schemas.Terms.model_validate(run, from_attributes=True)


def _stored_code(session: Session, submission: schemas.Submission) -> schemas.Code:
    reference = submission.bundle
    if submission.source is not None:
        content = archive.pack([(_SOURCE_FILE, submission.source.encode())])
        digest = bundles.put(session, content, archive.digest_of(content)).digest
        reference = schemas.BundleRef(digest=digest, file=_SOURCE_FILE)
    elif reference:
        bundle = session.get(Bundle, reference.digest)
        if bundle is None:
            raise Invalid("bundle.digest", "No such bundle: PUT it to /api/v1/bundles first")
        if reference.file not in bundle.files:
            raise Invalid("bundle.file", f"The bundle has no file {reference.file!r}")
    return schemas.Code(
        example=submission.example,
        bundle=reference,
        factory=submission.factory,
        script=submission.script,
    )


def _name_for(code: schemas.Code) -> str:
    if code.bundle is None:
        return code.example or ""
    factory = "" if code.factory == DEFAULT_FACTORY else f":{code.factory}"
    file = (code.script and code.script.path) or code.bundle.file
    return (PurePosixPath(file).name + factory)[: limits.NAME_CHARACTERS]
