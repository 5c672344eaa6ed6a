"""Queueing a probe, or a grid of them."""

from pathlib import PurePosixPath

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe import OptionError, Script, Tune
from trainprobe.redaction import redact, redact_arguments
from trainprobe.words import counted
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe_common import archive, limits, schemas
from trainprobe_common.stored_files import parse_file_reference
from trainprobe_common.studies import CommandStudy
from trainprobe_server.errors import Invalid, NotFound, TooMany
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.files import bundles, files
from trainprobe_server.store.models import Bundle, Run, User
from trainprobe_server.store.runs import lifecycle, params, runs, secrets
from trainprobe_server.store.studies import studies

_UNNAMED_FILE = "workload.py"


def submit(session: Session, owner: User, submission: schemas.Submission, key: str | None) -> Run:
    return _enqueue(session, owner, submission, _stored_code(session, submission), key)


def submit_grid(
    session: Session, owner: User, grid: schemas.Grid, keys: list[str | None]
) -> list[Run]:
    code, shared = _stored_code(session, grid.run), dict(grid.run)
    shared["group"] = grid.run.group or f"grid-{schemas.new_run_id()[:6]}"
    made = []
    for cell, key in zip(grid.cells, keys, strict=True):
        words = [grid.run.name or _name_for(code), *(f"{k}={v}" for k, v in redact(cell).items())]
        name = " ".join(" ".join(words).split())[: limits.NAME_CHARACTERS]
        try:
            differing = {"name": name, "params": grid.run.params | cell}
            submission = schemas.checked(schemas.Submission, shared | differing)
        except OptionError as error:
            raise Invalid("cells", str(error)) from None
        made.append(_enqueue(session, owner, submission, code, key))
    return made


def find_by_idempotency_keys(session: Session, owner: User, keys: list[str | None]) -> list[Run]:
    """Return the runs that an earlier request with these idempotency keys created."""
    accounts.lock_user(session, owner)
    same = select(Run).where(Run.owner_id == owner.id, Run.idempotency_key.in_(keys))
    return sorted(session.scalars(same), key=lambda run: keys.index(run.idempotency_key))


def check_queue_limit(session: Session, owner: User, wanted: int, limit: int) -> None:
    mine = select(func.count()).where(Run.state == "queued", Run.owner_id == owner.id)
    if (waiting := session.scalar(mine) or 0) + wanted > limit:
        raise TooMany(
            f"You have {counted(waiting, 'run')} waiting, and {wanted:,} more would pass the limit "
            f"of {limit:,}, so nothing was queued. Cancel some, or submit fewer."
        )


def _enqueue(
    session: Session,
    owner: User,
    submission: schemas.Submission,
    code: schemas.Code,
    key: str | None,
) -> Run:
    try:
        if stored := parse_file_reference(submission.probe.checkpoint):
            files.find(session, *stored)
    except (OptionError, NotFound) as error:
        raise Invalid("probe.checkpoint", str(error).removesuffix(".")) from None
    run = new_job(session, owner, submission, code, _name_for(code), key)
    run.kind, run.probe_kind = "probe", submission.probe.kind
    run.probe = submission.probe.model_dump(mode="json")
    run.seed = submission.seed
    secrets.put(session, run, code, submission.params)
    if isinstance(submission.probe, Tune):
        studies.start_for_workload(session, run)
    else:
        lifecycle.enqueue(session, run)
    params.index(session, run)
    return run


def new_job(
    session: Session,
    owner: User,
    request: schemas.Submission | schemas.Launch | CommandStudy,
    code: schemas.Code,
    fallback_name: str,
    key: str | None,
) -> Run:
    if request.parent and session.get(Run, request.parent) is None:
        raise Invalid("parent", "There is no run of that id")
    run = runs.new_run(schemas.new_run_id(), owner, request, fallback_name)
    run.idempotency_key, run.code = key, code.model_dump(mode="json")
    run.bundle_digest = code.bundle.digest if code.bundle else None
    for name in schemas.Resources.model_fields:
        setattr(run, name, getattr(request, name))
    return run


def uploaded(session: Session, reference: schemas.BundleRef) -> Bundle:
    if (bundle := session.get(Bundle, reference.digest)) is None:
        raise Invalid("bundle.digest", "No such bundle: PUT it to /api/v1/bundles first")
    return bundle


def _stored_code(session: Session, submission: schemas.Submission) -> schemas.Code:
    """Check the submission's code, and store it as a bundle if it was pasted."""
    reference = submission.bundle
    if submission.source is not None:
        name = _name_of_source(submission)
        content = archive.pack([archive.Member(name, submission.source.encode())])
        digest = bundles.put(session, content, archive.digest_of(content)).digest
        reference = schemas.BundleRef(digest=digest, file=name)
    elif reference:
        names = uploaded(session, reference).files
        needs_file = not (submission.script and submission.script.command)
        if (reference.file or needs_file) and reference.file not in names:
            raise Invalid("bundle.file", f"The bundle has no file {reference.file!r}")
    return schemas.Code(
        example=submission.example,
        bundle=reference,
        factory=submission.factory,
        script=submission.script,
    )


def _name_of_source(submission: schemas.Submission) -> str:
    """Return the path for pasted source code. A script goes where its command expects it."""
    script = submission.script
    if script and script.command:
        return _name_in_command(Script.from_command(script.command), submission.file_name)
    if script and script.path and (module := Script(script.path).module):
        return f"{module.replace('.', '/')}.py"
    name = PurePosixPath((script and script.path) or submission.file_name or "").name
    name = name if name.endswith(".py") else _UNNAMED_FILE
    if script:
        script.path = name
    return name


def _name_in_command(script: Script, file_name: str | None) -> str:
    path = PurePosixPath(f"{script.module.replace('.', '/')}.py" if script.module else script.path)
    if path.suffix != ".py":
        return PurePosixPath(file_name or "").name or _UNNAMED_FILE
    if path.is_absolute() or ".." in path.parts:
        raise Invalid("script.command", f"Name the file with no path before it: {path.name}")
    return str(path)


def _name_for(code: schemas.Code) -> str:
    if code.bundle is None:
        return code.example or ""
    if code.script and code.script.command:
        return schemas.as_name(Script.from_command(redact_arguments(code.script.command)).name)
    factory = "" if code.factory == DEFAULT_FACTORY else f":{code.factory}"
    file = (code.script and code.script.path) or code.bundle.file
    return (PurePosixPath(file).name + factory)[: limits.NAME_CHARACTERS]
