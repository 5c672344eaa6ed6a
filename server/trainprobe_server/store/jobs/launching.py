"""Queueing a command, or a study of one."""

from typing import Any

from sqlalchemy.orm import Session

from trainprobe.redaction import redact, redact_arguments
from trainprobe_common.schemas import Code, Launch, Overrides
from trainprobe_common.studies import CommandStudy
from trainprobe_server.errors import Forbidden, Invalid
from trainprobe_server.store.jobs import submitting
from trainprobe_server.store.models import Run, User
from trainprobe_server.store.runs import lifecycle, params, reports, runs, secrets, titles
from trainprobe_server.store.studies import configs, studies

_OPTIONS = {"gpus", "watch", "stop_on_divergence"}


def launch(session: Session, owner: User, request: Launch, key: str | None) -> Run:
    """Queue a command. What the request leaves out comes from its `repeat` or its `recipe`."""
    inherited = (
        _fields_to_repeat(runs.get(session, request.repeat), owner) if request.repeat else {}
    )
    if request.recipe:
        inherited |= _fields_from_recipe(session, runs.get(session, request.recipe), request)
    given = {name: value for name, value in request if name in request.model_fields_set}
    request = Launch(**inherited | {k: v for k, v in given.items() if v not in (None, [])})
    checkup = runs.get(session, request.recipe) if request.recipe else None
    unmasked_words = secrets.words_of(checkup) if checkup and checkup.owner_id == owner.id else []
    request.command = secrets.unmask(request.command, unmasked_words, "command")
    recipe = reports.report_without_series(session, checkup).recipe if checkup else None
    edits = recipe.edited_run.configs if recipe and recipe.edited_run else {}
    if edits and request.bundle:
        request.bundle.edits = configs.in_bundle(request.bundle, edits)
    elif edits:
        raise Invalid("bundle", "That recipe sets keys of a config, so it needs the project's code")

    run, masked = _new_job(session, owner, request, key), redact_arguments(request.command)
    run.kind = run.probe_kind = "command"
    run.probe = {"kind": "command", "command": masked} | request.model_dump(include=_OPTIONS)
    run.probe |= request.changes
    run.command, run.recipe = request.command, request.recipe
    run.params, run.seed = {"applied": request.changes} if request.changes else {}, 0
    run.params |= redact({f"{f}:{k}": v for f in edits for k, v in edits[f].items()})
    lifecycle.enqueue(session, run)
    params.index(session, run)
    return run


def tune(session: Session, owner: User, request: CommandStudy, key: str | None) -> Run:
    studies.start_for_command(session, run := _new_job(session, owner, request, key), request)
    return run


def _new_job(session: Session, owner: User, request: Launch | CommandStudy, key: str | None) -> Run:
    if request.bundle:
        submitting.uploaded(session, request.bundle)
    name = request.name or titles.next_title(session, owner, redact_arguments(request.command))
    return submitting.new_job(session, owner, request, Code(bundle=request.bundle), name, key)


def _fields_to_repeat(run: Run, user: User) -> dict[str, Any]:
    if run.kind != "command":
        raise Invalid("repeat", "That run was not launched, so it has no command")
    if run.command != run.probe["command"] and run.owner_id != user.id:
        raise Forbidden(f"That command holds a secret of {run.owner.name}'s. Launch your own.")
    same = {name: getattr(run, name) for name in ("command", "recipe", "parent")}
    if not titles.is_automatic(run.name, run.probe["command"]):
        same["name"] = run.name
    options = {name: run.probe[name] for name in _OPTIONS} | Overrides.from_options(run.probe).given
    return _shared_fields(run) | same | options


def _fields_from_recipe(session: Session, checkup: Run, request: Launch) -> dict[str, Any]:
    recipe = reports.report_without_series(session, checkup).recipe
    command = recipe and (recipe.edited_run or recipe).command
    if not (request.command or command):
        cause = "advises no command" if recipe else "has no recipe"
        raise Invalid("recipe", f"That run {cause}. Check up a script, or give the command too")
    # A probe's time and memory limits do not apply to the real run.
    fields = _shared_fields(checkup) | {"time_limit": None, "memory_limit": None}
    return fields | {"command": command or [], "parent": checkup.id}


def _shared_fields(run: Run) -> dict[str, Any]:
    """Return the run's resources, labels and code, which a launch can inherit."""
    labels = {"project": run.project, "tags": [tag.name for tag in run.tags]}
    return dict(runs.resources_of(run)) | labels | {"bundle": (run.code or {}).get("bundle")}
