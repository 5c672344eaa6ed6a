"""Redirects Python's file functions and imports from the protected folders to their mirror."""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ..patching import wrap
from .mirror import Mirror, Use
from .plan import SandboxPlan

#: How a function uses a path, or a way to tell that from the arguments that follow the path.
Usage = Use | Callable[..., Use]
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def _use_of_mode(mode: str = "r", *_: Any, **__: Any) -> Use:
    if "w" in mode:
        return Use.OVERWRITE
    return Use.NAME if "x" in mode else Use.EDIT if {"a", "+"} & set(mode) else Use.READ


def _use_of_flags(flags: int, *_: Any, **__: Any) -> Use:
    return Use.OVERWRITE if flags & os.O_TRUNC else Use.EDIT if flags & _WRITING else Use.READ


def _use_of_stat(*, follow_symlinks: bool = True, **_: Any) -> Use:
    return Use.READ if follow_symlinks else Use.INSPECT


def _each(
    names: str, position: int, keyword: str, usage: Usage
) -> list[tuple[str, int, str, Usage]]:
    return [(name, position, keyword, usage) for name in names.split()]


#: Each function, with the position and the keyword of its path argument.
_PATHS = [
    *_each("builtins:open io:open bz2:_builtin_open", 0, "file", _use_of_mode),
    *_each("os:open", 0, "path", _use_of_flags),
    *_each("os:stat", 0, "path", _use_of_stat),
    *_each("os:lstat os:readlink", 0, "path", Use.INSPECT),
    *_each("os:access os:listdir os:scandir os:statvfs os:listxattr", 0, "path", Use.READ),
    *_each("os:mkdir os:remove os:unlink", 0, "path", Use.NAME),
    *_each("os:chdir os:rmdir os:chmod os:chown os:utime os:truncate", 0, "path", Use.EDIT),
    *_each("os:setxattr shutil:rmtree", 0, "path", Use.EDIT),
    *_each("os:rename os:replace os:link", 0, "src", Use.MOVE),
    *_each("os:rename os:replace os:link os:symlink", 1, "dst", Use.NAME),
    # These open their files in native code.
    *_each("torch:save torch.jit:save torch.jit:RecursiveScriptModule.save", 1, "f", Use.OVERWRITE),
    *_each("safetensors:serialize_file", 1, "filename", Use.OVERWRITE),
    *_each("safetensors:safe_open", 0, "filename", Use.READ),
    *_each("pyarrow.parquet:write_table", 1, "where", Use.OVERWRITE),
    *_each("pyarrow:memory_map", 0, "path", _use_of_mode),
    *_each("tokenizers:Tokenizer.save", 1, "path", Use.OVERWRITE),
    *_each("cv2:imwrite", 0, "filename", Use.OVERWRITE),
    *_each("h5py:File.__init__", 1, "name", _use_of_mode),
    *_each("sqlite3:connect sqlite3.dbapi2:connect", 0, "database", Use.EDIT),
]


class _Redirect(threading.local):
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        #: Set while the mirror works, so that its own calls are not redirected.
        self._is_locating = False

    def call(
        self, position: int, keyword: str, usage: Usage, real: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        given = args[position] if position < len(args) else kwargs.get(keyword)
        is_path = isinstance(given, str | bytes | os.PathLike) and given not in ("", ":memory:")
        by_descriptor = any(v is not None for k, v in kwargs.items() if k.endswith("dir_fd"))
        if self._is_locating or by_descriptor or not is_path:
            return real(*args, **kwargs)
        rest = {name: value for name, value in kwargs.items() if name != keyword}
        use = usage if isinstance(usage, Use) else usage(*args[position + 1 :], **rest)
        if found := self.locate(given, use):
            if position < len(args):
                args = (*args[:position], found, *args[position + 1 :])
            else:
                kwargs[keyword] = found
        return real(*args, **kwargs)

    def locate(self, given: Any, use: Use) -> str | bytes | None:
        """Return the redirected path, or `None` if the given one is already right."""
        self._is_locating = True
        try:
            path = os.path.abspath(os.fsdecode(given))
            found = self._mirror.locate(path, use)
        finally:
            self._is_locating = False
        if found == path or (use is Use.READ and found == self._mirror.real_name(path)):
            return None
        return os.fsencode(found) if isinstance(given, bytes) else found


def install(plan: SandboxPlan) -> None:
    redirect = _Redirect(Mirror(plan))
    for name, position, keyword, usage in _PATHS:
        wrap(name, partial(redirect.call, position, keyword, usage))

    def mirrored(path: str) -> str:
        found = redirect.locate(path, Use.READ) if os.path.isabs(path) else None
        return os.fsdecode(found or path)

    # An editable install names the real project, in `sys.path` or in a setuptools finder.
    sys.path[:] = map(mirrored, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and (mapping := getattr(module, "MAPPING", None)):
            mapping.update({package: mirrored(path) for package, path in mapping.items()})
