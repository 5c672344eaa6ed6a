"""Handing caches on from one start of a probed command to the next, so that each is built once."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from trainprobe.hook.sandbox.mirror import Mirror, Use
from trainprobe.hook.sandbox.plan import Plan, is_inside
from trainprobe.hook.sandbox.probing import DOWNLOADS
from trainprobe.workloads.project import is_environment
from trainprobe.workspace.changes import Entry, entry_at, remove

# Each file in these is written whole and stands alone, so they may be handed on at any time.
_ALWAYS_WHOLE = ("__pycache__", "torchinductor_", ".triton", ".nv", DOWNLOADS)
_UNFINISHED = (".incomplete", ".partial", ".lock")


@cache
def _store(project: Path, is_mounted: bool) -> tuple[tempfile.TemporaryDirectory[str], set[str]]:
    """A folder that ends with this process, and the real paths of the caches that wait in it."""
    return tempfile.TemporaryDirectory(prefix="trainprobe-", ignore_cleanup_errors=True), set()


#: Call it when a probe ends: the user may then change what the caches are built from.
forget_caches = _store.cache_clear


class Caches:
    """Those of one start. One is whole if it was closed at `note`, and has not changed since."""

    def __init__(self, plan: Plan, project: Path) -> None:
        self._plan, self._tree = plan, plan.tree
        self._store, self._waiting = _store(project, bool(plan.overlays))
        home = _folder("XDG_CACHE_HOME", "~/.cache")
        hugging, torch = (
            _folder("HF_HOME", f"{home}/huggingface"),
            _folder("TORCH_HOME", f"{home}/torch"),
        )
        self._downloads = [_folder("HF_HUB_CACHE", f"{hugging}/hub"), f"{torch}/hub/checkpoints"]
        self._homes = {home, _folder("", "~/.cache"), hugging, torch, f"{torch}/hub"}
        self._searched = {*self._homes, str(project), plan.cwd.removeprefix(plan.tree)}
        self._whole: dict[str, dict[str, Entry | None]] = {}

    def restore(self) -> None:
        while self._waiting:
            path = self._waiting.pop()
            with suppress(OSError):
                if not self._plan.overlays:
                    Mirror(self._plan).locate(path, Use.NAME)
                remove(Path(self._tree + path))
                os.renames(self._store.name + path, self._tree + path)
                self._whole[path] = self._entries(path)

    def note(self) -> None:
        busy = "\n".join(_open_for_writing())
        self._whole = {path: self._entries(path) for path in self._find() if path not in busy}

    def keep(self) -> None:
        found = list(self._find())
        changed = {path for path in found if self._entries(path) != self._whole.get(path)}
        # Loose files in one folder may belong together, like an index and its data.
        spoiled = {os.path.dirname(path) for path in changed if os.path.isfile(self._tree + path)}
        for path in found:
            is_spoiled = os.path.dirname(path) in spoiled and os.path.isfile(self._tree + path)
            is_whole = path not in changed and not is_spoiled
            with suppress(OSError):
                if path in self._downloads:
                    self._publish(self._whole.get(path, {}))
                elif is_whole or os.path.basename(path).startswith(_ALWAYS_WHOLE):
                    os.makedirs(os.path.dirname(self._store.name + path), exist_ok=True)
                    os.rename(self._tree + path, self._store.name + path)
                    self._waiting.add(path)

    def _find(self, folder: str = "") -> Iterator[str]:
        """A script's own new folders are not searched, since they must not come back."""
        with suppress(OSError):
            for entry in list(os.scandir(self._tree + folder)):
                path, is_folder = f"{folder}/{entry.name}", entry.is_dir(follow_symlinks=False)
                leads_on = any(is_inside(each, [path]) for each in self._searched)
                if not (entry.is_symlink() or leads_on) and self._is_cache(path):
                    yield path
                elif is_folder and (leads_on or os.path.isdir(path)):
                    yield from self._find(path)

    def _is_cache(self, path: str) -> bool:
        is_listed = path in self._downloads or os.path.dirname(path) in self._homes
        layers = [self._tree] if is_environment(Path(path)) else [self._tree, ""]
        is_tagged = any(os.path.isfile(f"{layer}{path}/CACHEDIR.TAG") for layer in layers)
        return is_listed or is_tagged or os.path.basename(path).startswith(_ALWAYS_WHOLE)

    def _entries(self, path: str) -> dict[str, Entry | None]:
        walked = os.walk(self._tree + path)
        files = [f"{top}/{name}" for top, _, names in walked for name in names]
        files = [file for file in files if "/__pycache__/" not in file]
        is_file = os.path.isfile(self._tree + path)
        return {file: entry_at(file) for file in ([self._tree + path] if is_file else files)}

    def _publish(self, entries: dict[str, Entry | None]) -> None:
        """The real run needs these too. Links come after their files, and none replaces a file."""
        for file, entry in sorted(entries.items(), key=lambda each: os.path.islink(each[0])):
            real = file.removeprefix(self._tree)
            is_new = entry == entry_at(file) and not os.path.lexists(real)
            if (
                entry
                and entry.kind in ("file", "link")
                and is_new
                and not real.endswith(_UNFINISHED)
            ):
                os.makedirs(os.path.dirname(real), exist_ok=True)
                os.rename(shutil.move(file, f"{real}.{os.getpid()}.incomplete"), real)


def _folder(variable: str, default: str) -> str:
    return os.path.realpath(os.path.expanduser(os.environ.get(variable) or default))


def _open_for_writing() -> Iterator[str]:
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):
            for link in list(Path(f"/proc/{process.pid}/fd").iterdir()):
                with suppress(OSError):
                    yield from [os.readlink(link)] if link.lstat().st_mode & stat.S_IWUSR else ()
