"""Builds the view of the disk in which a job runs."""

import filecmp
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from trainprobe.hook import startup
from trainprobe.hook.sandbox.plan import VARIABLE, Overlay, SandboxPlan, is_inside
from trainprobe.workloads.project import is_environment
from trainprobe.workspace import mirroring
from trainprobe.workspace.mirroring import ISOLATION

# Without `site`, and without importing trainprobe, Python starts in milliseconds.
_BOOTSTRAP = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
    "runpy.run_module('hook.sandbox', run_name='__main__')"
)
#: `python *SANDBOX_ARGUMENTS COMMAND` runs the command in the sandbox that the environment
#: describes.
SANDBOX_ARGUMENTS = ["-ISc", _BOOTSTRAP, str(Path(startup.__file__).parent.parent)]


class Workspace:
    """A folder that receives everything that a job writes to its project.

    `project` and `cwd` are the user's absolute paths. Put the code as it was submitted into
    `code`, call `prepare`, and start the job with `variables` after `kernel.enter(plan)`.
    """

    def __init__(self, folder: Path, project: Path, cwd: Path) -> None:
        self.folder, self.project, self.cwd = folder, project, cwd
        self.code, self.output, self.tree = folder / "code", folder / "output", folder / "tree"
        # A job that was submitted from outside the project also writes to that working folder.
        both = {project, cwd} - {Path("/")}
        self.protected = sorted(top for top in both if both.isdisjoint(top.parents))

    @property
    def plan(self) -> SandboxPlan:
        return SandboxPlan.from_json((self.folder / "plan.json").read_text())

    def prepare(
        self,
        *,
        is_local: bool,
        real: Sequence[Path] = (),
        as_job: Mapping[str, Any] | None = None,
    ) -> None:
        """Build the view, and save its plan.

        `is_local` means that the user's folders are on this machine, so that their files show
        beneath the uploaded code. Writes to the `real` folders are not redirected. `as_job` holds
        the `Popen` options that start a process as the job's user.
        """
        for folder in (self.code, self.output, *map(self.in_tree, self.protected)):
            folder.mkdir(parents=True, exist_ok=True)
        protected = list(map(str, self.protected)) if is_local else []
        kept = [str(each) for each in (self.folder, *real) if is_inside(str(each), protected)]
        plan = SandboxPlan(
            str(self.tree), protected, kept, str(self.cwd), overlays=[], locked=False
        )
        if is_local:
            self._copy_file_times()
        mounted = self._plan_with_overlays(plan, as_job or {}) if is_local else None
        (self.folder / "plan.json").write_text((mounted or self._plan_with_mirror(plan)).to_json())

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to add to a job's environment."""
        plan = self.plan
        variables = {VARIABLE: plan.to_json(), "PWD": plan.cwd}
        variables["PYTHONPATH"] = prepend_path(startup.SITE_FOLDER, inherited.get("PYTHONPATH"))
        if plan.protected and not plan.overlays:
            variables["UV_NO_SYNC"] = "1"  # or uv would point the user's environment at the mirror
        return variables

    def in_tree(self, path: Path) -> Path:
        return self.tree / path.relative_to("/")

    def path_in_job(self, path: Path) -> Path:
        """Return the path at which the job finds one of the user's paths."""
        return path if self.plan.overlays else self.in_tree(path)

    def relocate(self, word: str) -> str:
        """Rewrite the project's absolute path in an argument, if the job runs in a mirror."""
        if self.plan.overlays:
            return word
        tops = "|".join(re.escape(str(top)) for top in self.protected)
        return re.sub(rf"(?<![\w./-])({tops})(?![\w.-])", lambda at: f"{self.tree}{at[1]}", word)

    def _copy_file_times(self) -> None:
        """Give uploaded files their real times, since a script may pick its newest file."""
        for copy in self.code.rglob("*"):
            real = self.project / copy.relative_to(self.code)
            if copy.is_file() and os.access(real, os.R_OK) and filecmp.cmp(copy, real, False):
                shutil.copystat(real, copy)

    def _plan_with_overlays(
        self, plan: SandboxPlan, as_job: Mapping[str, Any]
    ) -> SandboxPlan | None:
        """Return the plan with overlays, or `None` if the job's user cannot mount them."""
        owner = as_job.get("user", os.geteuid()), as_job.get("group", os.getegid())
        mounts = [each.mountpoint for each in psutil.disk_partitions(all=True)]
        for top in self.protected:
            # An overlay hides mounts below it. In a user namespace it cannot copy others' folders.
            has_mounts = any(is_inside(each, [str(top)]) and each != str(top) for each in mounts)
            if has_mounts or (owner[0] and owner != (top.stat().st_uid, top.stat().st_gid)):
                return None
        if sys.platform != "linux" or os.environ.get(ISOLATION) == "copy":
            return None
        plan = plan._replace(overlays=list(self._overlays()))
        for overlay in plan.overlays:
            for folder in (overlay.upper, overlay.work):
                Path(folder).mkdir(parents=True, exist_ok=True)
                os.chown(folder, *owner)
        try:
            os.setxattr(self.tree, "user.trainprobe", b"")  # overlays need extended attributes
        except OSError:
            return None
        options = {**as_job, "env": {VARIABLE: plan.to_json()}, "capture_output": True}
        tried = subprocess.run([sys.executable, *SANDBOX_ARGUMENTS], **options)
        return None if tried.returncode else plan

    def _overlays(self) -> Iterator[Overlay]:
        layers = {}
        for top in self.protected:
            layers[top] = [self.code, top] if top == self.project else [top]
        if self.project not in layers:
            layers[self.project] = [self.code, self.project]
        for link in self._links_to_other_folders():
            # Cover the link with a folder and mount an overlay there, to protect its target.
            (self.code / link.relative_to(self.project)).mkdir()
            layers[link] = [link.resolve()]
        for number, (target, lower) in enumerate(layers.items()):
            upper, work = self.in_tree(target), self.folder / "work" / str(number)
            yield Overlay(str(target), list(map(str, lower)), str(upper), str(work))

    def _links_to_other_folders(self) -> list[Path]:
        """Return the project's links to outside folders, such as `checkpoints` on a larger disk."""
        folders = [
            self.project / Path(top).relative_to(self.code) for top, *_ in os.walk(self.code)
        ]
        return [
            path
            for folder in filter(Path.is_dir, folders)
            for path in folder.iterdir()
            if path.is_symlink()
            and os.access(path, os.R_OK)
            and path.is_dir()
            and not any(map(path.resolve().is_relative_to, self.protected))
            and not self.folder.is_relative_to(path.resolve())
            and not is_environment(path)
            and not (self.code / path.relative_to(self.project)).exists()
        ]

    def _plan_with_mirror(self, plan: SandboxPlan) -> SandboxPlan:
        for top, folders, _ in os.walk(self.code, topdown=False):
            for empty in (Path(top, name) for name in folders):  # made for mounts that failed
                if not any(empty.iterdir()):
                    empty.rmdir()
        shutil.rmtree(self.tree)
        self.in_tree(self.project).parent.mkdir(parents=True)
        self.code.rename(self.in_tree(self.project))
        self.in_tree(self.cwd).mkdir(parents=True, exist_ok=True)
        plan = plan._replace(cwd=str(self.in_tree(self.cwd)))
        if not plan.protected:
            return plan
        has_links = mirroring.fill(plan, self.protected)
        for folder in self.protected:
            mirroring.link_siblings(plan, folder)
        return plan._replace(locked=has_links)


def prepend_path(entry: str, path: str | None) -> str:
    """Put `entry` first in a search path such as PATH, without duplicates.

    >>> prepend_path("/a", "/b:/a"), prepend_path("/a", None)
    ('/a:/b', '/a')
    """
    return os.pathsep.join(dict.fromkeys([entry, *(path.split(os.pathsep) if path else ())]))
