"""A view of the whole disk, in which every write lands in the plan's tree or is refused."""

import os
import re
import tempfile
from contextlib import suppress

from . import syscalls
from .plan import Plan, is_inside

_LARGEST_COPIED_FOLDER = 2000


def cover(plan: Plan) -> None:
    """Make that view this process's root. Raises unless the working folder takes writes in it."""
    view = _View(plan)
    view.show("/")
    for path in (*plan.real, *_sockets()):  # a socket does not answer through an overlay
        with suppress(OSError):
            syscalls.bind(path, view.root + path)
    nearest = max((path for path in view.overlaid if is_inside(plan.cwd, [path])), key=len)
    if not view.overlaid[nearest]:
        raise OSError(f"no overlay can be mounted on {nearest}")
    os.chroot(view.root)


class _View:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._work = plan, plan.overlays[0].work
        self.root = tempfile.mkdtemp(dir=self._work)
        #: For each path that has been shown, whether an overlay shows it.
        self.overlaid: dict[str, bool] = {}
        with open("/proc/self/mounts", errors="surrogateescape") as lines:
            self._mounts = {_unescaped(line.split()[1]): line.split()[2] for line in lines}

    def show(self, path: str) -> None:
        """An overlay hides the mounts below it, so each of those is shown in its turn."""
        below = [each for each in self._mounts if each != path and is_inside(each, [path])]
        inner = [each for each in below if not is_inside(os.path.dirname(each), below)]
        self.overlaid[path] = self._overlay(path)
        if not self.overlaid[path]:
            if below and (entries := self._copy_folder(path)):
                inner = entries
            else:
                syscalls.bind(path, self.root + path, read_only=True)
        for each in filter(self._plan.protects, inner):
            with suppress(FileNotFoundError, PermissionError):  # gone, or another user's
                self.show(each)

    def _overlay(self, path: str) -> bool:
        if not os.path.isdir(path):
            return False
        upper, work = self._plan.tree + path, tempfile.mkdtemp(dir=self._work)
        os.makedirs(upper, exist_ok=True)
        try:  # `volatile` spares a sync of the disk at each `fsync`, and at the end
            syscalls.overlay(self.root + path, [path], upper, work, ",volatile")
        except OSError:
            return False
        return True

    def _copy_folder(self, path: str) -> list[str]:
        """Only root may lay an overlay over mounts. Others get a new folder with the same names."""
        names = os.listdir(path)
        if len(names) > _LARGEST_COPIED_FOLDER or self._mounts.get(path) == "autofs":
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


def _unescaped(path: str) -> str:
    return re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), path)
