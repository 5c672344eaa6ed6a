"""A mirror of real folders, copied only where a command changes it.

Each path in the tree starts as a *placeholder*: a symlink from `tree + path` to the real `path`.
Before a change, a folder's placeholder becomes a folder of placeholders, and a file's becomes a
copy.
"""

import enum
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .plan import SandboxPlan, is_inside
from .syscalls import replace_link

_MAX_LINK_DEPTH = 40


class Use(enum.Enum):
    """What a call is about to do with a path, which decides how much must be copied first."""

    READ = enum.auto()
    #: Read the entry itself without following a link, as `lstat` does.
    INSPECT = enum.auto()
    #: Create or remove the entry.
    NAME = enum.auto()
    #: Write a file from its start, so that its old content need not be copied.
    OVERWRITE = enum.auto()
    EDIT = enum.auto()
    #: Rename it, with everything in it.
    MOVE = enum.auto()


class Mirror:
    def __init__(self, plan: SandboxPlan) -> None:
        self._plan, self._tree = plan, plan.tree

    def real_name(self, path: str) -> str:
        """Return the user's path for an absolute path that may lie in the tree."""
        return (path[len(self._tree) :] or "/") if is_inside(path, [self._tree]) else path

    def is_placeholder(self, path: str) -> bool:
        return _link_at(self._tree + path) == path

    def locate(self, path: str, use: Use) -> str:
        """Return the path to use in place of `path`, after copying whatever `use` could change."""
        for _ in range(_MAX_LINK_DEPTH):
            name = self.real_name(path)
            if not self._plan.protects(name):
                return path
            path, is_final = self._follow(name, use)
            if is_final:
                break
        return path

    def expand(self, folder: str) -> list[str]:
        """Add the missing placeholders for a real folder's entries, and return their paths."""
        is_link = self.is_placeholder(folder)  # another process may be reading through it
        place = self._tree + (".folder" if is_link else folder)
        os.makedirs(place, exist_ok=True)
        added = []
        for entry in _entries(folder):
            with suppress(FileExistsError):
                target = self._target_for(entry)
                os.symlink(target, f"{place}/{entry.name}")
                added += [entry.path] * (target == entry.path)
        if is_link:
            replace_link(self._tree + folder, place)
        return added

    def copy(self, path: str, *, content: bool = True) -> None:
        """Replace a file's placeholder with a copy, or with an empty file if `content` is false."""
        draft = self._tree + ".copy"
        if content:
            shutil.copy2(path, draft)
        else:
            os.close(os.open(draft, os.O_CREAT | os.O_TRUNC, os.stat(path).st_mode))
        os.replace(draft, self._tree + path)

    def _follow(self, name: str, use: Use) -> tuple[str, bool]:
        """Walk `name` in the tree.

        Returns the final path and `True`, or the path that a symlink on the way leads to and
        `False`.
        """
        parts, here = name.strip("/").split("/"), ""
        for count, part in enumerate(parts, start=1):
            here, is_last = f"{here}/{part}", count == len(parts)
            target = _link_at(self._tree + here)
            if target == here and self._plan.protects(name):
                if use in (Use.READ, Use.INSPECT):
                    return name, True
                if not (is_last and use is Use.NAME):
                    self._materialize(here, use if is_last else Use.EDIT)
            elif target and not (is_last and use in (Use.INSPECT, Use.NAME, Use.MOVE)):
                folder = self._tree + os.path.dirname(here)
                return os.path.normpath(os.path.join(folder, target, *parts[count:])), False
        if use is Use.MOVE:
            self._materialize_tree(name)
        return self._tree + name, True

    def _materialize(self, path: str, use: Use) -> None:
        with self._exclusive():
            if not self.is_placeholder(path):  # another process was first
                return
            if os.path.isdir(path):
                self.expand(path)
            elif os.path.isfile(path):
                self.copy(path, content=use is not Use.OVERWRITE)

    def _materialize_tree(self, path: str) -> None:
        """Copy everything under `path`. A placeholder names its own path, so it cannot be moved."""
        if self.is_placeholder(path):
            self._materialize(path, Use.EDIT)
        if not os.path.islink(self._tree + path):
            for entry in _entries(self._tree + path):
                self._materialize_tree(f"{path}/{entry.name}")

    def _target_for(self, entry: os.DirEntry[str]) -> str:
        """Return an entry's link target.

        The user's links to protected paths must stay in the tree.
        """
        if entry.is_symlink() and (target := _link_at(entry.path)):
            folder = os.path.dirname(entry.path)
            reached = os.path.normpath(os.path.join(folder, target))
            if self._plan.protects(reached):
                return os.path.relpath(reached, folder)
            if is_inside(reached, self._plan.real):
                return reached
        return entry.path

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with open(self._tree + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _link_at(path: str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
