"""A scratch folder laid over the disk. The script reads the real files, and writes to copies."""

import builtins
import io
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from pickle import PicklingError
from types import FrameType
from typing import Any

from trainprobe.scripts.sandbox.patches import Patches
from trainprobe.tracebacks import is_library, is_ours

# What these write is a download or a cache, wherever it lies, and is worth keeping.
_CACHING = (
    *("huggingface_hub.file_download", "huggingface_hub._snapshot_download", "datasets."),
    *("transformers.dynamic_module_utils", "evaluate.", "tiktoken", "nltk.downloader", "filelock"),
    *("torch.hub", "torchvision.datasets", "torchaudio.datasets", "torch_geometric.data", "ogb."),
    *("sklearn.datasets", "urllib.request", "matplotlib.font_manager", "multiprocessing.util"),
    *("torch._inductor", "torch._dynamo", "torch.utils.cpp_extension", "triton.", "numba."),
)
# Functions that open a file in native code: the place of the path among their arguments, and its
# keyword.
_NATIVE_WRITERS = {
    "torch:save": (1, "f"),
    "torch.jit:save": (1, "f"),
    "torch.jit:RecursiveScriptModule.save": (1, "f"),
    "safetensors.torch:serialize_file": (1, "filename"),
    "pyarrow.parquet:write_table": (1, "where"),
    "cv2:imwrite": (0, "filename"),
}
_NATIVE_READERS = {"torch:load": (0, "f"), "safetensors.torch:load_file": (0, "filename")}
_NATIVE_EDITORS = {"sqlite3:connect": (0, "database"), "sqlite3.dbapi2:connect": (0, "database")}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_HERE = str(Path(__file__).parent.parent)


class _Bypass(threading.local):
    is_on = False


_bypass = _Bypass()


@contextmanager
def real_disk() -> Iterator[None]:
    """For this thread, no overlay is there."""
    before, _bypass.is_on = _bypass.is_on, True
    try:
        yield
    finally:
        _bypass.is_on = before


class Overlay:
    """Covers this thread and those that start later, until the patches close."""

    def __init__(self, patches: Patches) -> None:
        #: From the first step on, what the script saves is a result and never a cache.
        self.is_training = False
        self._root = Path(patches.enter_context(tempfile.TemporaryDirectory(prefix="trainprobe-")))
        self._cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._temporary = Path(tempfile.gettempdir())
        self._removed: set[Path] = set()
        self._own = {self._root, Path("/dev/fd"), Path("/proc")}
        self._bystanders = set(threading.enumerate()) - {threading.current_thread()}

        for owner, name in ((builtins, "open"), (io, "open")):
            patches.wrap(owner, name, self._open)
        for name in ("tarfile:bltn_open", "bz2:_builtin_open"):
            patches.wrap_named(name, self._open)
        actions = {
            self._open_descriptor: ["open"],
            self._look: ["stat", "lstat", "access", "chdir", "statvfs", "listxattr", "getxattr"],
            self._list: ["listdir"],
            self._scan: ["scandir"],
            self._make_folder: ["mkdir"],
            self._remove: ["remove", "unlink", "rmdir"],
            self._edit: ["chmod", "utime", "truncate", "chown", "setxattr"],
        }
        for action, names in actions.items():
            for name in names:  # some are Linux's alone
                patches.wrap_named(f"os:{name}", partial(self._on_path, action))
        patches.wrap(shutil, "rmtree", partial(self._on_path, self._remove))
        for name in ("rename", "replace", "link", "symlink"):
            patches.wrap(os, name, partial(self._copy, name))
        for table, mode in ((_NATIVE_WRITERS, "w"), (_NATIVE_READERS, "r"), (_NATIVE_EDITORS, "a")):
            for name, (place, keyword) in table.items():
                patches.wrap_named(name, partial(self._native, place, keyword, mode))
        patches.wrap_named("h5py:File.__init__", self._open_hdf5)

    def _covered(self, given: Any) -> Path | None:
        """The absolute path, if the overlay has a say in this use of it."""
        if _bypass.is_on or not isinstance(given, str | bytes | os.PathLike) or not given:
            return None
        path = Path(os.path.abspath(os.fsdecode(given)))  # noqa: PTH100
        is_device = path.parts[1:2] == ("dev",) and path.parts[2:3] != ("shm",)
        if is_device or not self._own.isdisjoint([path, *path.parents]):
            return None
        return None if threading.current_thread() in self._bystanders else path

    def _copy_of(self, path: Path) -> Path:
        return self._root.joinpath(path.drive.strip(":\\"), *path.parts[1:])

    def _is_removed(self, path: Path) -> bool:
        return not self._removed.isdisjoint([path, *path.parents])

    def _to_read(self, path: Path) -> Path:
        copy = self._copy_of(path)
        is_shadowed = copy.is_file() or (copy.is_dir() and not path.is_dir())
        return copy if self._is_removed(path) or (is_shadowed and _caller() != "probe") else path

    def _to_write(self, path: Path, *, keep: bool) -> Path:
        """With `keep`, the copy starts with the real file's content."""
        copy, caller = self._copy_of(path), _caller()
        if caller == "tempfile" and path.parent == self._temporary:
            self._own.add(path)
            return path
        is_cache = not self.is_training and self._cache in path.parents and not path.exists()
        is_real = caller in ("cache", "probe") or is_cache
        if self._to_read(path.parent).is_dir():
            (path if is_real else copy).parent.mkdir(parents=True, exist_ok=True)
        if is_real and not copy.is_file():
            return path
        if self._to_read(path) == path and not copy.exists():
            if path.is_dir():
                copy.mkdir()
            elif keep and path.exists():
                shutil.copyfile(path, copy)
        return copy

    def _redirected(self, given: Any, mode: str) -> Any:
        if (path := self._covered(given)) is None:
            return given
        with real_disk():
            if set(mode).isdisjoint("wax+"):
                found = self._to_read(path)
            else:
                found = self._to_write(path, keep="w" not in mode)
        return given if found == path else str(found)

    def _open(self, call: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener"):  # which ends in os.open
            return call(file, mode, *args, **kwargs)
        return call(self._redirected(file, mode), mode, *args, **kwargs)

    def _open_hdf5(self, call: Any, file: Any, name: Any, mode: str = "r", **kwargs: Any) -> Any:
        return call(file, self._redirected(name, mode), mode, **kwargs)

    def _native(self, place: int, key: str, mode: str, call: Any, *args: Any, **kwargs: Any) -> Any:
        given = kwargs.get(key) if len(args) <= place else args[place]
        path = given if given == ":memory:" else self._redirected(given, mode)
        if len(args) <= place:
            redirected = partial(call, *args, **kwargs | {key: path})
        else:
            redirected = partial(call, *args[:place], path, *args[place + 1 :], **kwargs)
        if mode != "w" or not self.is_training:
            return redirected()
        # A rehearsal would spend its time on saving the same weights again.
        if path is given or not Path(path).exists():
            with suppress(AttributeError, TypeError, PicklingError):  # the model has our hooks
                redirected()
        return None

    def _on_path(self, action: Any, call: Any, path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        covered = self._covered(path) if kwargs.get("dir_fd") is None else None
        if covered is None:
            return call(path, *args, **kwargs)
        with real_disk():
            return action(
                lambda to: call(path if to == covered else to, *args, **kwargs),
                covered,
                *args,
                **kwargs,
            )

    def _look(self, call: Any, path: Path, *_: Any, **__: Any) -> Any:
        return call(self._to_read(path))

    def _edit(self, call: Any, path: Path, *_: Any, **__: Any) -> Any:
        return call(self._to_write(path, keep=True))

    def _open_descriptor(self, call: Any, path: Path, flags: int, *_: Any, **__: Any) -> Any:
        if not flags & _WRITING:
            return call(self._to_read(path))
        return call(self._to_write(path, keep=not flags & os.O_TRUNC))

    def _make_folder(self, call: Any, path: Path, *_: Any, **__: Any) -> Any:
        found = self._to_read(path)
        return call(found if found.exists() else self._to_write(path, keep=False))

    def _entries(self, path: Path) -> dict[str, os.DirEntry[str]]:
        with os.scandir(self._to_read(path)) as seen:
            entries = {e.name: e for e in seen if path / e.name not in self._removed}
        with suppress(FileNotFoundError), os.scandir(self._copy_of(path)) as copies:
            entries |= {e.name: e for e in copies if e.is_file() or e.name not in entries}
        return entries

    def _is_untouched(self, path: Path) -> bool:
        is_same = not self._copy_of(path).exists() and not self._is_removed(path)
        return is_same or _caller() == "probe"

    def _list(self, call: Any, path: Path) -> Any:
        return call(path) if self._is_untouched(path) else list(self._entries(path))

    def _scan(self, call: Any, path: Path) -> Any:
        return call(path) if self._is_untouched(path) else _Scan(self._entries(path))

    def _remove(self, call: Any, path: Path, *_: Any, **__: Any) -> Any:
        copy = self._copy_of(path)
        if _caller() in ("cache", "probe") and not copy.is_file():
            return call(path)
        if self._is_removed(path) or not os.path.lexists(path):
            return call(copy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(copy) if copy.is_dir() else copy.unlink(missing_ok=True)
        return self._removed.add(path)

    def _copy(self, verb: str, call: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        """Links become copies too, or writing through one would reach a real file."""
        source, target = self._covered(src), self._covered(dst)
        if source is None and target is None:
            return call(src, dst, *args, **kwargs)  # type: ignore[no-any-return]
        with real_disk():
            to = self._to_write(target, keep=False) if target else Path(dst)
            if verb == "symlink" and target and to != target:
                source = target.parent / src
            found = self._to_read(source) if source else Path(src)
            moves = verb in ("rename", "replace")
            if _caller() in ("cache", "probe") or (moves and found != source):
                call(src if verb == "symlink" else found, to, *args, **kwargs)
            elif not found.is_dir():
                shutil.copyfile(found, to) if moves or found.exists() else to.touch()
            else:
                shutil.copytree(found, to) if moves else to.mkdir()
            if moves and source and to != target and source.exists():
                self._removed.add(source)
        return None


class _Scan:
    """What `os.scandir` returns."""

    def __init__(self, entries: dict[str, os.DirEntry[str]]) -> None:
        self._entries = iter(entries.values())

    def __iter__(self) -> "_Scan":
        return self

    def __next__(self) -> os.DirEntry[str]:
        return next(self._entries)

    def close(self, *_: object) -> None:
        pass

    __enter__, __exit__ = __iter__, close


def _caller() -> str:
    """For whom a file is being used: a "cache", "tempfile", the "probe" itself, or the "script"."""
    frame: FrameType | None = sys._getframe(1)
    found = "script"
    while frame:
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
        if not is_library(file) and not file.startswith(("<", _HERE)):
            return "probe" if is_ours(file) else found
        if module.startswith(_CACHING):
            return "cache"
        if module.startswith("trainprobe.") and not file.startswith(_HERE):
            return "probe"
        found = "tempfile" if module == "tempfile" else found
        frame = frame.f_back
    return found
