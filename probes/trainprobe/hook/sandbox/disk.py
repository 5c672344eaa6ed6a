"""Mounts a view of the whole disk, in which every write goes to the plan's tree or is refused."""

import os
import re
import tempfile
from contextlib import suppress

from . import syscalls
from .plan import SandboxPlan, is_inside

_MAX_RECREATED_ENTRIES = 2000


def enter(plan: SandboxPlan) -> None:
    """Make that view this process's root. Raise if the working folder is not writable in it."""
    view = _DiskView(plan)
    view.mount("/")
    for path in (*plan.real, *_sockets()):  # a socket cannot be reached through an overlay
        with suppress(OSError):
            syscalls.bind(path, view.root + path)
    nearest = max((path for path in view.overlaid if is_inside(plan.cwd, [path])), key=len)
    if not view.overlaid[nearest]:
        raise OSError(f"no overlay can be mounted on {nearest}")
    os.chroot(view.root)


class _DiskView:
    def __init__(self, plan: SandboxPlan) -> None:
        self._plan, self._work = plan, plan.overlays[0].work
        self.root = tempfile.mkdtemp(dir=self._work)
        #: For each path in the view, whether it was mounted as an overlay.
        self.overlaid: dict[str, bool] = {}
        with open("/proc/self/mounts", errors="surrogateescape") as lines:
            self._mounts = {_unescape(line.split()[1]): line.split()[2] for line in lines}

    def mount(self, path: str) -> None:
        """Add `path` to the view, and then the mounts below it, which an overlay would hide."""
        below = [each for each in self._mounts if each != path and is_inside(each, [path])]
        inner = [each for each in below if not is_inside(os.path.dirname(each), below)]
        self.overlaid[path] = self._overlay(path)
        if not self.overlaid[path]:
            if below and (entries := self._recreate_folder(path)):
                inner = entries
            else:
                syscalls.bind(path, self.root + path, read_only=True)
        for each in filter(self._plan.protects, inner):
            with suppress(FileNotFoundError, PermissionError):  # gone, or another user's
                self.mount(each)

    def _overlay(self, path: str) -> bool:
        if not os.path.isdir(path):
            return False
        upper, work = self._plan.tree + path, tempfile.mkdtemp(dir=self._work)
        os.makedirs(upper, exist_ok=True)
        try:  # `volatile` avoids syncing the disk at each `fsync` and at unmount
            syscalls.overlay(self.root + path, [path], upper, work, ",volatile")
        except OSError:
            return False
        return True

    def _recreate_folder(self, path: str) -> list[str]:
        """Mount a new folder with the same entries as `path`, and return those still to be mounted.

        This is for users other than root, who may not put an overlay on a folder that contains
        mounts.
        """
        names = os.listdir(path)
        if len(names) > _MAX_RECREATED_ENTRIES or self._mounts.get(path) == "autofs":
            return []
        syscalls.bind(tempfile.mkdtemp(dir=self._work), self.root + path)
        entries = [os.path.join(path, name) for name in names]
        for entry in entries:
            if os.path.islink(entry):
                os.symlink(os.readlink(entry), self.root + entry)
            elif os.path.isdir(entry):
                os.mkdir(self.root + entry)
            else:
                os.mknod(self.root + entry)
        return [entry for entry in entries if not os.path.islink(entry)]


def _sockets() -> set[str]:
    with open("/proc/net/unix", errors="surrogateescape") as lines:
        return set(map(os.path.realpath, set(re.findall(r"\d (/.*)", lines.read()))))


def _unescape(path: str) -> str:
    return re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), path)
