"""Making, finding and describing runs."""

import secrets
from datetime import UTC, datetime
from pathlib import PurePosixPath

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.targets import DEFAULT_FACTORY
from trainprobe_client import archive, limits, schemas
from trainprobe_server.errors import Invalid, NotFound
from trainprobe_server.store import bundles, lifecycle
from trainprobe_server.store.models import Bundle, Run, User

_SOURCE_FILE = "workload.py"
# No look-alikes, and no vowels to spell words with.
_ID_LETTERS = "23456789bcdfghjkmnpqrstvwxz"


def create(
    session: Session,
    owner: User,
    submission: schemas.Submission,
    idempotency_key: str | None = None,
) -> Run:
    # Holding the owner's row makes a retry wait for the request that it repeats.
    session.get(User, owner.id, with_for_update={"key_share": True})
    if idempotency_key:
        same = select(Run).where(Run.owner_id == owner.id, Run.idempotency_key == idempotency_key)
        if earlier := session.scalar(same):
            return earlier
    code = _stored_code(session, submission)
    run = Run(
        id="".join(secrets.choice(_ID_LETTERS) for _ in range(10)),
        owner_id=owner.id,
        idempotency_key=idempotency_key,
        name=submission.name or _name_for(code),
        project=submission.project,
        kind=submission.probe.kind,
        probe=submission.probe.model_dump(mode="json"),
        params=submission.params,
        seed=submission.seed,
        code=code.model_dump(mode="json"),
        bundle_digest=code.bundle and code.bundle.digest,
        time_limit=submission.time_limit,
        cache=submission.cache,
    )
    lifecycle.enqueue(session, run)
    return run


def get(session: Session, run_id: str, *, lock: bool = False) -> Run:
    locking = {"of": Run} if lock else None
    if run_id.isalnum() and (run := session.get(Run, run_id, with_for_update=locking)):
        return run
    raise NotFound(f"There is no run {run_id[:40]!r}. `trainprobe list` shows the runs.")


def describe(run: Run) -> schemas.Run:
    plain = {name: getattr(run, name) for name in schemas.Run.model_fields}
    times = {name: moment(plain[name]) for name in ("created_at", "started_at", "ended_at")}
    return schemas.Run.model_validate(plain | times | {"owner": run.owner.name})


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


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
    return schemas.Code(example=submission.example, bundle=reference, factory=submission.factory)


def _name_for(code: schemas.Code) -> str:
    if code.bundle is None:
        return code.example or ""
    factory = "" if code.factory == DEFAULT_FACTORY else f":{code.factory}"
    return (PurePosixPath(code.bundle.file).name + factory)[: limits.NAME_CHARACTERS]
