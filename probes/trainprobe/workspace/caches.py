"""Carries caches from one start of a probed command to the next, so that each is built once."""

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
from trainprobe.hook.sandbox.plan import SandboxPlan, is_inside
from trainprobe.hook.sandbox.probing import DOWNLOADS
from trainprobe.workloads.project import is_environment
from trainprobe.workspace.changes import PathEntry, entry_at, remove

# Each file in these is written atomically and stands alone, so they are safe to keep at any time.
_ALWAYS_COMPLETE = ("__pycache__", "torchinductor_", ".triton", ".nv", DOWNLOADS)
_UNFINISHED = (".incomplete", ".partial", ".lock")


@cache
def _store(project: Path, is_mounted: bool) -> tuple[tempfile.TemporaryDirectory[str], set[str]]:
    """Return a temporary folder for saved caches, and the real paths of those that it holds."""
    return tempfile.TemporaryDirectory(prefix="trainprobe-", ignore_cleanup_errors=True), set()


#: Call this when a probe ends, since the user may then change what the caches were built from.
forget_caches = _store.cache_clear


class CacheCarryover:
    """Moves caches into the sandbox of one start, and out again when it ends.

    A cache is carried on only if it is complete: none of its files was open for writing at
    `record_complete`, and none has changed since.
    """

    def __init__(self, plan: SandboxPlan, project: Path) -> None:
        self._plan, self._tree = plan, plan.tree
        self._store, self._saved = _store(project, bool(plan.overlays))
        home = _folder("XDG_CACHE_HOME", "~/.cache")
        default_home = os.path.realpath(os.path.expanduser("~/.cache"))
        hf_home = _folder("HF_HOME", f"{home}/huggingface")
        torch_home = _folder("TORCH_HOME", f"{home}/torch")
        self._downloads = [
            _folder("HF_HUB_CACHE", f"{hf_home}/hub"),
            f"{torch_home}/hub/checkpoints",
        ]
        self._homes = {home, default_home, hf_home, torch_home, f"{torch_home}/hub"}
        self._searched = {*self._homes, str(project), plan.cwd.removeprefix(plan.tree)}
        self._complete: dict[str, dict[str, PathEntry | None]] = {}

    def restore(self) -> None:
        while self._saved:
            path = self._saved.pop()
            with suppress(OSError):
                if not self._plan.overlays:
                    Mirror(self._plan).locate(path, Use.NAME)
                remove(Path(self._tree + path))
                os.renames(self._store.name + path, self._tree + path)
                self._complete[path] = self._entries(path)

    def record_complete(self) -> None:
        open_files = "\n".join(_open_for_writing())
        self._complete = {
            path: self._entries(path) for path in self._find() if path not in open_files
        }

    def save(self) -> None:
        found = list(self._find())
        changed = {path for path in found if self._entries(path) != self._complete.get(path)}
        # Loose files in one folder may belong together, like an index and its data.
        loose = {path for path in found if os.path.isfile(self._tree + path)}
        changed_folders = {os.path.dirname(path) for path in changed & loose}
        for path in found:
            has_changed_sibling = path in loose and os.path.dirname(path) in changed_folders
            is_complete = path not in changed and not has_changed_sibling
            with suppress(OSError):
                if path in self._downloads:
                    self._publish(self._complete.get(path, {}))
                elif is_complete or os.path.basename(path).startswith(_ALWAYS_COMPLETE):
                    os.makedirs(os.path.dirname(self._store.name + path), exist_ok=True)
                    os.rename(self._tree + path, self._store.name + path)
                    self._saved.add(path)

    def _find(self, folder: str = "") -> Iterator[str]:
        """Yield the caches in the tree.

        Folders that the script created are its output: skip them.
        """
        with suppress(OSError):
            for entry in list(os.scandir(self._tree + folder)):
                path, is_folder = f"{folder}/{entry.name}", entry.is_dir(follow_symlinks=False)
                is_on_search_path = any(is_inside(each, [path]) for each in self._searched)
                if not (entry.is_symlink() or is_on_search_path) and self._is_cache(path):
                    yield path
                elif is_folder and (is_on_search_path or os.path.isdir(path)):
                    yield from self._find(path)

    def _is_cache(self, path: str) -> bool:
        is_listed = path in self._downloads or os.path.dirname(path) in self._homes
        layers = [self._tree] if is_environment(Path(path)) else [self._tree, ""]
        is_tagged = any(os.path.isfile(f"{layer}{path}/CACHEDIR.TAG") for layer in layers)
        return is_listed or is_tagged or os.path.basename(path).startswith(_ALWAYS_COMPLETE)

    def _entries(self, path: str) -> dict[str, PathEntry | None]:
        walked = os.walk(self._tree + path)
        files = [f"{top}/{name}" for top, _, names in walked for name in names]
        files = [file for file in files if "/__pycache__/" not in file]
        is_file = os.path.isfile(self._tree + path)
        return {file: entry_at(file) for file in ([self._tree + path] if is_file else files)}

    def _publish(self, entries: dict[str, PathEntry | None]) -> None:
        """Move new downloads to the real disk, since the real run needs them too.

        Links are moved after the files that they point to, and no existing file is replaced.
        """
        for file, entry in sorted(entries.items(), key=lambda each: os.path.islink(each[0])):
            real = file.removeprefix(self._tree)
            is_new = entry == entry_at(file) and not os.path.lexists(real)
            is_finished = not real.endswith(_UNFINISHED)
            if entry and entry.kind in ("file", "link") and is_new and is_finished:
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
