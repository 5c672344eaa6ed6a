"""Checks, as the job's user, the places where a job reads and writes."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trainprobe import ProbeError
from trainprobe.workspace.changes import remove
from trainprobe.workspace.workspace import SANDBOX_ARGUMENTS, Workspace
from trainprobe_worker.doctor.result import CheckResult
from trainprobe_worker.environment import JobEnvironment, last_line

_SHARED_MEMORY = Path("/dev/shm")
_MIN_SHARED_GB, _MIN_DISK_GB = 1, 10


def check_disks(job: JobEnvironment) -> Iterator[CheckResult]:
    if _SHARED_MEMORY.is_dir():  # macOS has none, and needs none
        yield _check_shared_memory(job)
    yield _check_workspace(job)
    if data := job.settings.data:
        yield _check_data(job, data)


def _check_shared_memory(job: JobEnvironment) -> CheckResult:
    free = shutil.disk_usage(_SHARED_MEMORY).free / 1e9
    if not _job_has_access(job, "-w", _SHARED_MEMORY):
        message = f"Jobs cannot write to {_SHARED_MEMORY}. Mount it writable, with mode 1777."
        return CheckResult("shared memory", "failed", message)
    if free < _MIN_SHARED_GB:
        message = (
            f"{_SHARED_MEMORY} has only {free * 1000:.0f} MB free, and DataLoader workers die with "
            "a bus error when it fills. Give a container `--shm-size 8g` (`shm_size` in compose). "
            f"Elsewhere, run `mount -o remount,size=8G {_SHARED_MEMORY}`."
        )
        return CheckResult("shared memory", "failed", message)
    return CheckResult("shared memory", "ok", f"{free:.1f} GB are free.")


def _check_workspace(job: JobEnvironment) -> CheckResult:
    home = job.settings.home.resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="doctor-", dir=home))
        try:
            isolation = _write_in_a_workspace(job, folder)
        finally:
            remove(folder)
    except (OSError, ProbeError) as error:
        remedy = "Set TRAINPROBE_HOME to a local folder with room, which the jobs' user can enter."
        message = f"A job cannot work in {home}: {str(error).rstrip('.')}. {remedy}"
        return CheckResult("workspace", "failed", message)
    free = shutil.disk_usage(home).free / 1e9
    if free < _MIN_DISK_GB:
        message = (
            f"{home} has only {free:.1f} GB free for checkpoints and environments. Make room, or "
            "set TRAINPROBE_HOME to a larger disk."
        )
        return CheckResult("workspace", "warning", message)
    message = f"Jobs write to {isolation}, not to your files. {home} has {free:.0f} GB free."
    return CheckResult("workspace", "ok", message)


def _write_in_a_workspace(job: JobEnvironment, folder: Path) -> str:
    """Change a project's file inside a workspace, and return what protected the real one."""
    project = folder / "project"
    project.mkdir()
    (file := project / "file").write_text("real")
    job.grant_to_job_user(folder)
    workspace = Workspace(folder / "workspace", project, project)
    workspace.prepare(is_local=True, as_job=job.identity)
    job.grant_to_job_user(folder)
    done = subprocess.run(
        [job.python, *SANDBOX_ARGUMENTS, "/bin/sh", "-c", "printf changed > file"],
        env=job.variables | workspace.variables(job.variables),
        capture_output=True,
        text=True,
        **job.identity,
    )
    if done.returncode:
        raise ProbeError(last_line(done.stderr))
    if (file.read_text(), workspace.in_tree(file).read_text()) != ("real", "changed"):
        raise ProbeError("a test write was not isolated from the project")
    return "an overlay" if workspace.plan.overlays else "a mirror"


def _check_data(job: JobEnvironment, data: Path) -> CheckResult:
    if not data.is_dir():
        return CheckResult("data", "failed", f"There is no folder {data}. Check TRAINPROBE_DATA.")
    if not (_job_has_access(job, "-r", data) and _job_has_access(job, "-x", data)):
        message = f"Jobs cannot read {data}. Run `chmod -R o+rX` on it, outside any container."
        return CheckResult("data", "failed", message)
    return CheckResult("data", "ok", f"Jobs can read {data}.")


def _job_has_access(job: JobEnvironment, test: str, path: Path) -> bool:
    return not subprocess.run(["test", test, path], **job.identity).returncode
