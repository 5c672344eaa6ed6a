"""The folder in which a job runs."""

import os
from pathlib import Path

from trainprobe_client.bundle import machine_id
from trainprobe_common import archive
from trainprobe_common.protocol import Assignment
from trainprobe_common.schemas import Origin
from trainprobe_worker.messages import JobSpec

_REMOTE_HINT = (
    ". This worker has only the uploaded files: what .gitignore or .trainprobeignore names, and "
    "anything outside the project, stayed behind. Put data on the worker, and read it from "
    'os.environ["TRAINPROBE_DATA"].'
)
_NOT_LINKED = {".git", "__pycache__"}
_MOST_NEIGHBOURS = 1000


def project_folder(workspace: Path, assignment: Assignment) -> Path:
    """It keeps its name, which matters where the project's root is itself a package."""
    origin = assignment.code.bundle.origin if assignment.code.bundle else None
    name = Path(origin.root).name if origin else ""
    return workspace / (name if name not in ("", "..") else "project")


def prepare(workspace: Path, assignment: Assignment, bundle: bytes | None) -> JobSpec:
    """Unpack the code, and say how to probe it."""
    code, project = assignment.code, project_folder(workspace, assignment)
    spec = JobSpec(
        target=code.example or "",
        cwd=str(unpack(workspace, assignment, bundle)),
        probe=assignment.probe,
        params=assignment.params,
        seed=assignment.seed,
        cache=assignment.terms.cache,
    )
    if code.bundle:
        spec.target = f"{project / code.bundle.file}:{code.factory}"
        spec.script, spec.file = code.script, code.bundle.file
        spec.missing_file_hint = "" if _is_at_home(code.bundle.origin) else _REMOTE_HINT
    return spec


def unpack(workspace: Path, assignment: Assignment, bundle: bytes | None) -> Path:
    """Gives the folder to start in."""
    project = project_folder(workspace, assignment)
    project.mkdir()
    if assignment.code.bundle is None or bundle is None:
        return project
    archive.unpack(bundle, project)
    (project / ".git").mkdir(exist_ok=True)  # marks the root, for imports and for the cache's key
    if (origin := assignment.code.bundle.origin) is None:
        return project
    if at_home := _is_at_home(origin):
        _link_what_was_left_out(Path(origin.root), project)
    return _where_the_user_stood(origin, project, at_home)


def relocated(word: str, workspace: Path, assignment: Assignment) -> str:
    """A word that names an uploaded file from outside the project must name the job's copy."""
    origin = assignment.code.bundle.origin if assignment.code.bundle else None
    if origin and (word.startswith("/") or not Path(origin.cwd).is_relative_to(origin.root)):
        named = Path(os.path.normpath(Path(origin.cwd, word)))
        if named.is_relative_to(origin.root):
            copy = project_folder(workspace, assignment) / named.relative_to(origin.root)
            return str(copy) if os.path.isfile(copy) else word  # noqa: PTH113 - any length will do
    return word


def _is_at_home(origin: Origin | None) -> bool:
    return bool(origin and origin.machine == machine_id() and os.access(origin.root, os.R_OK))


def _where_the_user_stood(origin: Origin, project: Path, at_home: bool) -> Path:
    cwd = Path(os.path.normpath(origin.cwd))
    if not cwd.is_relative_to(origin.root):
        return cwd if at_home and cwd.is_dir() else project
    inside = project / cwd.relative_to(origin.root)
    inside.mkdir(parents=True, exist_ok=True)
    return inside


def _link_what_was_left_out(root: Path, project: Path) -> None:
    """Ignored files appear in their places, and so do the project's neighbours, as `../data`."""
    folders = [Path(folder).relative_to(project) for folder, _, _ in os.walk(project)]
    for folder in folders:
        _link_missing(_names_in(root / folder), root / folder, project / folder)
    if len(neighbours := _names_in(root.parent)) <= _MOST_NEIGHBOURS:
        _link_missing(neighbours, root.parent, project.parent)


def _names_in(folder: Path) -> set[str]:
    try:
        return {entry.name for entry in folder.iterdir()}
    except OSError:
        return set()


def _link_missing(names: set[str], source: Path, target: Path) -> None:
    for name in names - _NOT_LINKED:
        if not os.path.lexists(target / name):
            (target / name).symlink_to(source / name)
