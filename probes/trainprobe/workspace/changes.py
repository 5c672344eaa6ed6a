"""What a job has made, changed and deleted in its workspace, and putting that back."""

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


class Entry(NamedTuple):
    #: `emptied` is a folder that hides all that the project had in its place.
    kind: Literal["file", "folder", "emptied", "link", "deleted"]
    size: int = 0
    modified_ns: int = 0
    mode: int = 0
    target: str = ""

    @property
    def modified(self) -> float:
        return self.modified_ns / 1e9


#: By path from the workspace's folder: `output/...` or `tree/...`.
Entries = dict[str, Entry]
_DELETED = Entry("deleted")


def entry_at(path: str | Path) -> Entry | None:
    """`None` for what is gone, or cannot be kept, such as a socket."""
    try:
        status = os.lstat(path)
        mode, modified = stat.S_IMODE(status.st_mode) & 0o777, status.st_mtime_ns
        if stat.S_ISREG(status.st_mode):
            return Entry("file", status.st_size, modified, mode)
        if stat.S_ISDIR(status.st_mode):
            return Entry("folder", 0, modified, mode)
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", target=os.readlink(path))
    except OSError:
        return None
    # An overlay records a deletion as the device 0/0.
    return _DELETED if stat.S_ISCHR(status.st_mode) and not status.st_rdev else None


class Changes:
    """Compares a prepared workspace with what it held at first. That outlives this process."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._plan = workspace, workspace.plan
        self._folder = str(workspace.folder)
        record = workspace.folder / "start.json"
        if not record.exists():
            record.write_text(json.dumps(dict(self._walk("tree"))))
        self._start = {key: Entry(*each) for key, each in json.loads(record.read_text()).items()}

    def read(self) -> Entries:
        """Bytecode, caches and environments are not results, and are left out."""
        found = dict(self._walk("tree")) | dict(self._walk("output"))
        changed = {key: entry for key, entry in found.items() if self._is_changed(key, entry)}
        for key, entry in changed.items():
            if entry.kind == "link":
                changed[key] = entry._replace(target=self._portable(key, entry.target))
            elif entry.kind == "folder" and self._is_emptied(key):
                changed[key] = entry._replace(kind="emptied")
        for key in self._start.keys() - found.keys():
            if found.get(os.path.dirname(key), _DELETED).kind == "folder":
                changed[key] = _DELETED
        return changed

    def key_of(self, path: str) -> str:
        """For a path as the job sees it."""
        if self._plan.protects(path):
            return f"tree{path}"
        return os.path.relpath(path, self._folder)

    def make_room(self, entries: Mapping[str, Entry]) -> None:
        """The first step in restoring changes. Write the files next, and then call `finish`."""
        for key, entry in sorted(entries.items()):
            path = self._place(key)
            if entry.kind != "folder" or path.is_symlink() or not path.is_dir():
                remove(path)
            if entry.kind == "deleted" and self._plan.overlays:
                os.mknod(path, stat.S_IFCHR, 0)
            elif entry.kind in ("folder", "emptied"):
                path.mkdir(exist_ok=True)
                if entry.kind == "emptied" and self._plan.overlays:
                    os.setxattr(path, _OPAQUE, b"y")

    def finish(self, entries: Mapping[str, Entry]) -> None:
        """Links come last, so that nothing is written through one."""
        for key, entry in entries.items():
            if entry.kind == "link":
                target = entry.target
                if target.startswith(("output/", "tree/")):
                    target = self._from_key(target)
                self._place(key).symlink_to(target.removeprefix("./"))
        for key, entry in sorted(entries.items(), reverse=True):
            if entry.kind in ("file", "folder", "emptied") and (path := self._place(key)).exists():
                path.chmod(entry.mode & 0o777)
                os.utime(path, ns=(entry.modified_ns, entry.modified_ns))

    def _walk(self, key: str) -> Iterator[tuple[str, Entry]]:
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

    def _is_changed(self, key: str, entry: Entry) -> bool:
        if not key.startswith("tree/"):
            return True
        if entry == self._start.get(key):
            return False
        real = key.removeprefix("tree")
        if entry.kind == "link":
            return entry.target != real  # a mirror's stand-in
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
            if self._start.get(key, _DELETED).target == real:  # it began as a stand-in
                return set(os.listdir(path)).isdisjoint(os.listdir(real))
        return False

    def _portable(self, key: str, target: str) -> str:
        """An absolute link into the workspace is kept as a key, and a relative one after `./`."""
        if not target.startswith("/"):
            return f"./{target}"
        inside = self.key_of(target)
        return inside if inside.startswith(("output/", "tree/")) else target

    def _from_key(self, key: str) -> str:
        is_mounted = self._plan.overlays and key.startswith("tree/")
        return key.removeprefix("tree") if is_mounted else f"{self._folder}/{key}"

    def _place(self, key: str) -> Path:
        """Entries come from a server, and must lead nowhere else."""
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
    """A file, a link or a folder, also one that a job has made read-only."""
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
