"""Sandboxes one start of a probed command, so that it changes no file and uploads nothing."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trainprobe.errors import ProbeError
from trainprobe.hook import startup
from trainprobe.hook.sandbox import programs, trackers
from trainprobe.hook.sandbox.plan import VARIABLE, Overlay, SandboxPlan, is_inside
from trainprobe.workspace import mirroring
from trainprobe.workspace.caches import CacheCarryover
from trainprobe.workspace.changes import remove
from trainprobe.workspace.mirroring import ISOLATION
from trainprobe.workspace.workspace import SANDBOX_ARGUMENTS, prepend_path

_DEVICES = ["/dev", "/proc", "/sys"]
_SYSTEM = [*_DEVICES, "/usr", "/etc", "/run", "/snap", "/var/lib"]
_can_mount: dict[tuple[str, str], bool] = {}


@dataclass(frozen=True)
class ProbeSandbox:
    """A sandboxed command. Pass `words` to `Popen`, with `variables` as its `env`, in `cwd`."""

    words: list[str]
    variables: dict[str, str]
    cwd: Path
    plan: SandboxPlan
    _caches: CacheCarryover

    def mark_loaded(self) -> None:
        """Record that the script has loaded its data. Call this at its first backward pass."""
        self._caches.record_complete()
        Path(self.plan.loaded).touch()

    def replace_file(self, file: Path, text: str) -> None:
        """Give a file other content, for this command only. Call this before the command starts."""
        copy = Path(f"{self.plan.tree}{file.resolve()}")
        if not is_inside(str(copy.parent.resolve()), [self.plan.tree]):  # a mirror's link
            raise ProbeError(f"{file} cannot be edited for a trial. Move it beside the script.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        copy.write_bytes(text.encode())

    def with_real_paths(self, text: str) -> str:
        """Turn the mirror's paths in a traceback or a file name back into the user's paths."""
        return text.replace(self.plan.tree, "")


@contextmanager
def probe_sandbox(words: Sequence[str], project: Path) -> Iterator[ProbeSandbox]:
    """Prepare a sandbox for a command that starts in the current folder.

    The caller must end the command's processes before the block ends.
    """
    cwd, project = Path.cwd(), project.resolve()
    if is_inside(str(project), _DEVICES):
        raise ProbeError(f"A probe cannot keep {project} from being changed. Move it to a disk.")
    folder = Path(tempfile.mkdtemp(prefix="trainprobe-")).resolve()
    try:
        tree, shared = folder / "tree", folder / "shared"
        _write_guard_scripts(shared / "bin")
        real = [*_DEVICES, str(shared)]
        plan = SandboxPlan(str(tree), ["/"], real, str(cwd), [], False, str(shared))
        variables = os.environ | trackers.VARIABLES
        if mounted := _plan_with_overlays(plan, words, project):
            plan = mounted
        else:
            remove(tree)
            plan = mirroring.mirror_disk(plan._replace(real=[*_DEVICES, str(folder)]), project)
            words = [mirroring.relocate(word, plan, {cwd, project}) for word in words]
            variables |= mirroring.variables(plan)
        variables |= {VARIABLE: plan.to_json(), "PWD": plan.cwd}
        variables["PATH"] = prepend_path(str(shared / "bin"), variables.get("PATH", os.defpath))
        variables["PYTHONPATH"] = prepend_path(startup.SITE_FOLDER, variables.get("PYTHONPATH"))
        caches = CacheCarryover(plan, project)
        caches.restore()
        words = [sys.executable, *SANDBOX_ARGUMENTS, *words]
        try:
            yield ProbeSandbox(words, variables, Path(plan.cwd), plan, caches)
        finally:
            caches.save()
    finally:
        remove(folder)


def _plan_with_overlays(
    plan: SandboxPlan, words: Sequence[str], project: Path
) -> SandboxPlan | None:
    """Return the plan with overlays, or `None` if they cannot be mounted."""
    status = Path(plan.cwd).stat()
    # In a user namespace, an overlay cannot copy a folder of another user or group.
    is_foreign = os.geteuid() and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
    if sys.platform != "linux" or os.environ.get(ISOLATION) == "copy" or is_foreign:
        return None
    for place in _likely_output_folders(words, project) if os.geteuid() else [Path(plan.cwd)]:
        Path(f"{plan.tree}{place}").mkdir(parents=True, exist_ok=True)
    try:
        os.setxattr(plan.tree, "user.trainprobe", b"")  # overlays need extended attributes
    except OSError:
        return None
    (work := Path(plan.tree).with_name("work")).mkdir()
    plan = plan._replace(overlays=[Overlay("/", ["/"], plan.tree, str(work))])
    if (case := (plan.cwd, tempfile.gettempdir())) not in _can_mount:
        command = [sys.executable, *SANDBOX_ARGUMENTS]
        tried = subprocess.run(command, env={VARIABLE: plan.to_json()}, capture_output=True)
        _can_mount[case] = not tried.returncode
    return plan if _can_mount[case] else None


def _write_guard_scripts(folder: Path) -> None:
    """Write wrappers for `curl` and similar tools, which come first on PATH and skip uploads."""
    folder.mkdir(parents=True)
    for name, upload_pattern in programs.TOOLS.items():
        if tool := shutil.which(name):
            test = f'printf " %s \\n" "$*" | grep -Eq -e {shlex.quote(upload_pattern)}'
            (folder / name).write_text(f'#!/bin/sh\n{test} || exec {shlex.quote(tool)} "$@"\n')
            (folder / name).chmod(0o755)


def _likely_output_folders(words: Sequence[str], project: Path) -> set[Path]:
    """Return the folders where the command may write.

    They are created in the top layer ahead of time, since the overlay could not copy up a parent
    folder that belongs to another user.
    """
    named = [Path(word.rpartition("=")[2]) for word in (*words, *os.environ.values())]
    paths = [Path.cwd(), project, *filter(Path.is_symlink, project.iterdir()), *named]
    folders = {folder for path in paths for folder in (path, *path.parents)}
    folders.update(_writable_below(Path("/"), depth=4))
    return {each.resolve() for each in folders if os.access(f"{each}/", os.W_OK)}


@cache
def _writable_below(folder: Path, depth: int) -> list[Path]:
    """Find writable folders such as `/mnt/data/me`. In a large folder, try only the user's name."""
    if os.access(folder, os.W_OK):
        return [folder]
    if not depth or str(folder) in _SYSTEM or not os.access(folder, os.R_OK | os.X_OK):
        return []
    inner = list(folder.iterdir())
    inner = inner if len(inner) <= 50 else [folder / Path.home().name]
    folders = [each for each in inner if os.access(f"{each}/", os.F_OK) and not each.is_symlink()]
    return [found for each in folders for found in _writable_below(each, depth - 1)]
