"""Lists what a job has created, changed and deleted in its workspace, and restores that later."""

import json
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from trainprobe.errors import ProbeError
from trainprobe.hook.sandbox.mirror import Mirror, Use
from trainprobe.workloads.project import is_environment
from trainprobe.workspace.workspace import Workspace

_OPAQUE = "user.overlay.opaque"
_CACHES = {
    *("__pycache__", ".cache", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".git"),
    *(".ipynb_checkpoints", ".triton", ".nv"),
}


class PathEntry(NamedTuple):
    """The state of one path in a workspace."""

    #: `emptied` is a folder that replaced one of the project's, and hides all that was in it.
    kind: Literal["file", "folder", "emptied", "link", "deleted"]
    size: int = 0
    modified_ns: int = 0
    mode: int = 0
    target: str = ""

    @property
    def modified(self) -> float:
        return self.modified_ns / 1e9


#: Entries by *key*, the path relative to the workspace's folder: `output/...` or `tree/...`.
PathEntries = dict[str, PathEntry]
_DELETED = PathEntry("deleted")


def entry_at(path: str | Path) -> PathEntry | None:
    """Return a path's state, or `None` if it is gone or cannot be stored, as a socket cannot."""
    try:
        status = os.lstat(path)
        mode, modified = stat.S_IMODE(status.st_mode) & 0o777, status.st_mtime_ns
        if stat.S_ISREG(status.st_mode):
            return PathEntry("file", status.st_size, modified, mode)
        if stat.S_ISDIR(status.st_mode):
            return PathEntry("folder", 0, modified, mode)
        if stat.S_ISLNK(status.st_mode):
            return PathEntry("link", target=os.readlink(path))
    except OSError:
        return None
    # An overlay records a deletion as the device 0/0.
    return _DELETED if stat.S_ISCHR(status.st_mode) and not status.st_rdev else None


class ChangeTracker:
    """Compares a prepared workspace with its initial state, which is recorded on disk."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._plan = workspace, workspace.plan
        self._folder = str(workspace.folder)
        record = workspace.folder / "start.json"
        if not record.exists():
            record.write_text(json.dumps(dict(self._walk("tree"))))
        self._initial = {
            key: PathEntry(*each) for key, each in json.loads(record.read_text()).items()
        }

    def read(self) -> PathEntries:
        """Return the job's changes, without bytecode, caches and virtual environments."""
        found = dict(self._walk("tree")) | dict(self._walk("output"))
        changed = {key: entry for key, entry in found.items() if self._is_changed(key, entry)}
        for key, entry in changed.items():
            if entry.kind == "link":
                changed[key] = entry._replace(target=self._portable_target(key, entry.target))
            elif entry.kind == "folder" and self._is_emptied(key):
                changed[key] = entry._replace(kind="emptied")
        for key in self._initial.keys() - found.keys():
            if found.get(os.path.dirname(key), _DELETED).kind == "folder":
                changed[key] = _DELETED
        return changed

    def key_of(self, path: str) -> str:
        """Return the key of a path as the job sees it."""
        if self._plan.protects(path):
            return f"tree{path}"
        return os.path.relpath(path, self._folder)

    def begin_restore(self, entries: Mapping[str, PathEntry]) -> None:
        """Restore folders and deletions. Write the files next, and then call `finish_restore`."""
        for key, entry in sorted(entries.items()):
            path = self._safe_path(key)
            if entry.kind != "folder" or path.is_symlink() or not path.is_dir():
                remove(path)
            if entry.kind == "deleted" and self._plan.overlays:
                os.mknod(path, stat.S_IFCHR, 0)
            elif entry.kind in ("folder", "emptied"):
                path.mkdir(exist_ok=True)
                if entry.kind == "emptied" and self._plan.overlays:
                    os.setxattr(path, _OPAQUE, b"y")

    def finish_restore(self, entries: Mapping[str, PathEntry]) -> None:
        """Restore links, modes and times. Links come last, so nothing is written through one."""
        for key, entry in entries.items():
            if entry.kind == "link":
                target = entry.target
                if target.startswith(("output/", "tree/")):
                    target = self._from_key(target)
                self._safe_path(key).symlink_to(target.removeprefix("./"))
        for key, entry in sorted(entries.items(), reverse=True):
            if (
                entry.kind in ("file", "folder", "emptied")
                and (path := self._safe_path(key)).exists()
            ):
                path.chmod(entry.mode & 0o777)
                os.utime(path, ns=(entry.modified_ns, entry.modified_ns))

    def _walk(self, key: str) -> Iterator[tuple[str, PathEntry]]:
        try:
            names = os.listdir(f"{self._folder}/{key}")
        except OSError:  # deleted just now
            return
        for name in names:
            if name in _CACHES or name.endswith((".pyc", ".egg-info")):
                continue
            path = f"{self._folder}/{key}/{name}"
            if (entry := entry_at(path)) and not (entry.kind == "folder" and _is_cache(Path(path))):
                yield f"{key}/{name}", entry
                if entry.kind == "folder":
                    yield from self._walk(f"{key}/{name}")

    def _is_changed(self, key: str, entry: PathEntry) -> bool:
        if not key.startswith("tree/"):
            return True
        if entry == self._initial.get(key):
            return False
        real = key.removeprefix("tree")
        if entry.kind == "link":
            return entry.target != real  # otherwise it is a mirror's placeholder
        if entry.kind != "file" or not self._plan.protects(real):
            return True
        # A file that was opened for writing has been copied, even if nothing was written.
        uploaded = self._workspace.code / os.path.relpath(real, self._workspace.project)
        return entry != (entry_at(uploaded) or entry_at(real))

    def _is_emptied(self, key: str) -> bool:
        path, real = f"{self._folder}/{key}", key.removeprefix("tree")
        with suppress(OSError):
            if self._plan.overlays:
                return _OPAQUE in os.listxattr(path)
            if self._initial.get(key, _DELETED).target == real:  # it began as a placeholder
                return set(os.listdir(path)).isdisjoint(os.listdir(real))
        return False

    def _portable_target(self, key: str, target: str) -> str:
        """Encode a link's target for storage.

        An absolute path in the workspace becomes a key, and a relative path gets the prefix `./`.
        """
        if not target.startswith("/"):
            return f"./{target}"
        inside = self.key_of(target)
        return inside if inside.startswith(("output/", "tree/")) else target

    def _from_key(self, key: str) -> str:
        is_mounted = self._plan.overlays and key.startswith("tree/")
        return key.removeprefix("tree") if is_mounted else f"{self._folder}/{key}"

    def _safe_path(self, key: str) -> Path:
        """Return a key's path. Keys come from the server, so raise if one leaves the workspace."""
        path = Path(self._folder, key)
        if key.startswith("tree/") and not self._plan.overlays:
            is_folder = path.is_symlink() and path.is_dir()
            Mirror(self._plan).locate(str(path), Use.EDIT if is_folder else Use.NAME)
        is_inside = key.startswith(("output/", "tree/")) and ".." not in path.parts
        if not is_inside or path.parent.resolve() != path.parent:
            raise ProbeError(f"The stored file {key!r} leads out of the job's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, even one that a job has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for top, folders, _ in os.walk(path):
        for folder in (Path(top, name) for name in folders):
            if not folder.is_symlink():
                with suppress(OSError):
                    folder.chmod(0o700)
    shutil.rmtree(path, ignore_errors=True)


def _is_cache(folder: Path) -> bool:
    return os.access(folder / "CACHEDIR.TAG", os.F_OK) or is_environment(folder)
