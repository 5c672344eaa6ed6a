"""Building the view of the disk in which a job runs."""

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
from trainprobe.hook.sandbox.plan import VARIABLE, Overlay, Plan, is_inside
from trainprobe.workloads.project import is_environment
from trainprobe.workspace import mirroring

#: Set it to `copy` to run jobs in a mirror, also where they could mount.
ISOLATION = "TRAINPROBE_ISOLATION"
# Without `site`, and without importing trainprobe, Python starts in milliseconds.
_ENTER = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
    "runpy.run_module('hook.sandbox', run_name='__main__')"
)
#: Python with these, and then a command, runs that in the sandbox that its variables describe.
SANDBOX_ARGUMENTS = ["-ISc", _ENTER, str(Path(startup.__file__).parent.parent)]


class Workspace:
    """A folder that takes all that a job writes to its project.

    `project` and `cwd` are the user's own absolute paths. Put the code as it was submitted into
    `code`, call `prepare`, and start the job with `variables` after `kernel.enter(plan)`.
    """

    def __init__(self, folder: Path, project: Path, cwd: Path) -> None:
        self.folder, self.project, self.cwd = folder, project, cwd
        self.code, self.output, self.tree = folder / "code", folder / "output", folder / "tree"
        # A user who stands beside or above the project writes there as well.
        both = {project, cwd} - {Path("/")}
        self.protected = sorted(top for top in both if both.isdisjoint(top.parents))

    @property
    def plan(self) -> Plan:
        return Plan.from_json((self.folder / "plan.json").read_text())

    def prepare(
        self,
        *,
        is_local: bool,
        real: Sequence[Path] = (),
        as_job: Mapping[str, Any] | None = None,
    ) -> None:
        """With `is_local`, the user's folders are on this machine, and show through the code.

        `real` folders take writes as they are. `as_job` are the `Popen` options of the job's user.
        """
        for folder in (self.code, self.output, *map(self.in_tree, self.protected)):
            folder.mkdir(parents=True, exist_ok=True)
        protected = list(map(str, self.protected)) if is_local else []
        kept = [str(each) for each in (self.folder, *real) if is_inside(str(each), protected)]
        plan = Plan(str(self.tree), protected, kept, str(self.cwd), overlays=[], locked=False)
        if is_local:
            self._keep_times()
        mounted = self._mounted(plan, as_job or {}) if is_local else None
        (self.folder / "plan.json").write_text((mounted or self._mirrored(plan)).to_json())

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """What to add to a job's environment."""
        plan = self.plan
        variables = {VARIABLE: plan.to_json(), "PWD": plan.cwd}
        variables["PYTHONPATH"] = put_first(startup.SITE_FOLDER, inherited.get("PYTHONPATH"))
        if plan.protected and not plan.overlays:
            variables["UV_NO_SYNC"] = "1"  # or uv would point the user's environment at the mirror
        return variables

    def in_tree(self, path: Path) -> Path:
        return self.tree / path.relative_to("/")

    def as_seen(self, path: Path) -> Path:
        """Where the job finds one of the user's own paths."""
        return path if self.plan.overlays else self.in_tree(path)

    def relocate(self, word: str) -> str:
        """A word of a command, with the project's absolute path as the job must write it."""
        if self.plan.overlays:
            return word
        tops = "|".join(re.escape(str(top)) for top in self.protected)
        return re.sub(rf"(?<![\w./-])({tops})(?![\w.-])", lambda at: f"{self.tree}{at[1]}", word)

    def _keep_times(self) -> None:
        """An upload has no times, and a script may choose among its files by them."""
        for copy in self.code.rglob("*"):
            real = self.project / copy.relative_to(self.code)
            if copy.is_file() and os.access(real, os.R_OK) and filecmp.cmp(copy, real, False):
                shutil.copystat(real, copy)

    def _mounted(self, plan: Plan, as_job: Mapping[str, Any]) -> Plan | None:
        """The plan with overlays, if a process like the job's can mount them."""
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
            os.setxattr(self.tree, "user.trainprobe", b"")  # an overlay marks folders so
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
            # Hidden by a folder, the link takes a mount, and its target stays as it is.
            (self.code / link.relative_to(self.project)).mkdir()
            layers[link] = [link.resolve()]
        for number, (target, lower) in enumerate(layers.items()):
            upper, work = self.in_tree(target), self.folder / "work" / str(number)
            yield Overlay(str(target), list(map(str, lower)), str(upper), str(work))

    def _links_to_other_folders(self) -> list[Path]:
        """Such as `checkpoints`, which leads to a larger disk."""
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

    def _mirrored(self, plan: Plan) -> Plan:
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
            mirroring.link_neighbours(plan, folder)
        return plan._replace(locked=has_links)


def put_first(entry: str, path: str | None) -> str:
    """
    >>> put_first("/a", "/b:/a"), put_first("/a", None)
    ('/a:/b', '/a')
    """
    return os.pathsep.join(dict.fromkeys([entry, *(path.split(os.pathsep) if path else ())]))
