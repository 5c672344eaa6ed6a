"""Puts a run's code into its workspace, and works out how to start it."""

import os
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from trainprobe.errors import OptionError
from trainprobe.tuning.configs import edited
from trainprobe.workloads.script import Script
from trainprobe.workspace.workspace import Workspace
from trainprobe_client.bundle import machine_id
from trainprobe_common import archive
from trainprobe_common.protocol import Assignment
from trainprobe_common.schemas import Code, Origin
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.messages import JobSpec
from trainprobe_worker.project_environment import ProjectEnvironment

_REMOTE_HINT = (
    ". This worker has only the uploaded files: what .gitignore or .trainprobeignore names, and "
    "anything outside the project, stayed behind. Put data on the worker, and read it from "
    'os.environ["TRAINPROBE_DATA"].'
)
_ONE_FILE_HINT = (
    ". The job has only the one file that was pasted or uploaded. Name data by its absolute path "
    "on the worker, or send the whole project with `trainprobe submit`."
)
# For code that was pasted into the browser, and so came from no folder.
_NO_ORIGIN = Origin(machine="none", root="/project", cwd="/project")


def prepare_workspace(
    folder: Path, code: Code, bundle: bytes | None, environment: JobEnvironment, temporary: Path
) -> Workspace:
    origin = origin_of(code)
    project, cwd = (Path(os.path.normpath(Path("/", path))) for path in (origin.root, origin.cwd))
    workspace = Workspace(folder, project, cwd)
    if bundle:
        archive.unpack(bundle, workspace.code)
    if bundle and code.bundle and code.bundle.edits:
        _edit_configs(workspace.code, archive.list_files(bundle), code.bundle.edits)
    real = [environment.settings.home.resolve(), temporary.resolve()]
    workspace.prepare(is_local=is_local(code), real=real, as_job=environment.identity)
    return workspace


def _edit_configs(folder: Path, names: Collection[str], edits: dict[str, dict[str, str]]) -> None:
    for name, values in edits.items():
        if name not in names:
            raise OptionError(f"{name} was not uploaded, so its keys cannot be set. Commit it.")
        (folder / name).write_bytes(edited((folder / name).read_bytes().decode(), values).encode())


def python_variables(
    workspace: Workspace,
    assignment: Assignment,
    bundle: bytes | None,
    environment: JobEnvironment,
    on_build: Callable[[], None],
) -> dict[str, str]:
    """Return the variables that select a job's Python: the shell's, the project's or the worker's.

    `on_build` is called repeatedly while the project's environment is built, and may raise to stop
    the build.
    """
    code, settings, default = assignment.code, environment.settings, {"PATH": environment.path}
    if settings.python or not (bundle and (code.script or assignment.command)):
        return default
    if is_local(code) and not settings.job_user:
        return default | {str(name): value for name, value in origin_of(code).shell.items()}
    is_inside = workspace.cwd.is_relative_to(workspace.project)
    cwd = PurePosixPath(workspace.cwd.relative_to(workspace.project) if is_inside else "")
    if (project_environment := ProjectEnvironment.find(bundle, cwd, environment)) is None:
        return default
    project_environment.build(on_build)
    return project_environment.variables(workspace.path_in_job(workspace.project))


def probe_spec(workspace: Workspace, assignment: Assignment, variables: dict[str, str]) -> JobSpec:
    code, project = assignment.code, workspace.path_in_job(workspace.project)
    spec = JobSpec(
        target=code.example or "",
        variables=variables | workspace.variables(variables),
        probe=assignment.probe,
        params=assignment.params,
        seed=assignment.seed,
        cache=assignment.terms.cache,
        run_id=assignment.run_id,
        trial=assignment.trial,
        finished_runs=assignment.finished_runs,
        is_helper=assignment.is_helper,
    )
    if code.bundle:
        spec.target = f"{project / code.bundle.file}:{code.factory}"
        if code.script and code.script.command:
            spec.target = workspace.relocate(str(Script.from_command(code.script.command).path))
        spec.script, spec.file = code.script, code.bundle.file
        hint = _REMOTE_HINT if code.bundle.origin else _ONE_FILE_HINT
        spec.missing_file_hint = "" if is_local(code) else hint
    if not workspace.plan.overlays and not os.path.lexists(project / ".git"):
        (project / ".git").mkdir()  # marks the root, for imports and for the cache's key
    return spec


def is_local(code: Code) -> bool:
    """Return whether the code was submitted from a folder on this machine."""
    origin = origin_of(code)
    is_here = all(os.access(path, os.R_OK) for path in (origin.root, origin.cwd))
    return origin.machine == machine_id() and is_here


def origin_of(code: Code) -> Origin:
    return (code.bundle and code.bundle.origin) or _NO_ORIGIN
