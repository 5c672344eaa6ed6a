"""A mirror of real folders, copied only where a command changes it.

Each thing in the tree starts as a *stand-in*: a link from `tree + path` to the real `path`. Before
a change, a folder's stand-in becomes a folder of stand-ins, and a file's becomes a copy.
"""

import enum
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .plan import Plan, is_inside
from .syscalls import replace_link

_MOST_LINKS = 40


class Use(enum.Enum):
    READ = enum.auto()
    #: Look at the name itself, even if it is a link.
    INSPECT = enum.auto()
    #: Make or remove the name.
    NAME = enum.auto()
    #: Write a file from its start, so that its old content need not be copied.
    OVERWRITE = enum.auto()
    EDIT = enum.auto()
    #: Give it another name, with all that it holds.
    MOVE = enum.auto()


class Mirror:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._tree = plan, plan.tree

    def real_name(self, path: str) -> str:
        """What the user would call an absolute path, which may lie in the tree."""
        return (path[len(self._tree) :] or "/") if is_inside(path, [self._tree]) else path

    def is_stand_in(self, path: str) -> bool:
        return _link_at(self._tree + path) == path

    def locate(self, path: str, use: Use) -> str:
        """Where to go for an absolute path. What the use could change is copied first."""
        for _ in range(_MOST_LINKS):
            name = self.real_name(path)
            if not self._plan.protects(name):
                return path
            path, has_arrived = self._follow(name, use)
            if has_arrived:
                break
        return path

    def expand(self, folder: str) -> list[str]:
        """Give each missing entry of a real folder a stand-in. Returns their real paths."""
        is_link = self.is_stand_in(folder)  # through which another process may be reading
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
        """Replace a file's stand-in by a file."""
        draft = self._tree + ".copy"
        if content:
            shutil.copy2(path, draft)
        else:
            os.close(os.open(draft, os.O_CREAT | os.O_TRUNC, os.stat(path).st_mode))
        os.replace(draft, self._tree + path)

    def _follow(self, name: str, use: Use) -> tuple[str, bool]:
        """Gives the place, or else the path that a link on the way leads to."""
        parts, here = name.strip("/").split("/"), ""
        for count, part in enumerate(parts, start=1):
            here, is_last = f"{here}/{part}", count == len(parts)
            target = _link_at(self._tree + here)
            if target == here and self._plan.protects(name):
                if use in (Use.READ, Use.INSPECT):
                    return name, True
                if not (is_last and use is Use.NAME):
                    self._make_own(here, use if is_last else Use.EDIT)
            elif target and not (is_last and use in (Use.INSPECT, Use.NAME, Use.MOVE)):
                beyond = os.path.join(self._tree + os.path.dirname(here), target, *parts[count:])
                return os.path.normpath(beyond), False
        if use is Use.MOVE:
            self._make_all_own(name)
        return self._tree + name, True

    def _make_own(self, path: str, use: Use) -> None:
        with self._alone():
            if not self.is_stand_in(path):  # another process was first
                return
            if os.path.isdir(path):
                self.expand(path)
            elif os.path.isfile(path):
                self.copy(path, content=use is not Use.OVERWRITE)

    def _make_all_own(self, path: str) -> None:
        """A stand-in is known by its name, so none may be moved."""
        if self.is_stand_in(path):
            self._make_own(path, Use.EDIT)
        if not os.path.islink(self._tree + path):
            for entry in _entries(self._tree + path):
                self._make_all_own(f"{path}/{entry.name}")

    def _target_for(self, entry: os.DirEntry[str]) -> str:
        """The user's own link to something protected must lead into the tree."""
        if entry.is_symlink() and (target := _link_at(entry.path)):
            folder = os.path.dirname(entry.path)
            reached = os.path.normpath(os.path.join(folder, target))
            if self._plan.protects(reached):
                return os.path.relpath(reached, folder)
            if is_inside(reached, self._plan.real):
                return reached
        return entry.path

    @contextmanager
    def _alone(self) -> Iterator[None]:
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
