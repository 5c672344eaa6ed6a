"""Delays copying a large `np.memmap` file until it is first written to.

`np.memmap` opens its file for writing by default, which makes the sandbox copy all of it. So the
file is mapped privately (copy-on-write), and copied only at the first assignment or `flush`.
"""

import ctypes
import mmap
import os
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ..patching import wrap, wrap_attribute
from .plan import SandboxPlan
from .syscalls import libc

_MIN_BYTES, _MAP_FIXED = 4_000_000, 0x10
#: The file and the offset behind each private mapping.
_private: WeakKeyDictionary[mmap.mmap, tuple[str, int]] = WeakKeyDictionary()


def install(plan: SandboxPlan) -> None:
    wrap("numpy:memmap.__new__", partial(_open, os.path.getmtime(f"{plan.shared}/bin")))


def _open(started_at: float, new: Any, cls: Any, /, *args: Any, **options: Any) -> Any:
    names = ("filename", "dtype", "mode", "offset", "shape", "order")
    arguments = dict(zip(names, args, strict=False)) | options
    is_writable = arguments.get("mode", "r+") in ("r+", "readwrite")
    if not (is_writable and _is_large_and_old(arguments.get("filename"), started_at)):
        return new(cls, **arguments)
    try:
        array = new(cls, **arguments | {"mode": "c"})
    except ValueError:  # the file must grow
        return new(cls, **arguments)
    except OSError:  # Linux refuses a private mapping that is larger than the memory
        return new(cls, **arguments | {"mode": "r"})
    if not hasattr(cls.flush, "__wrapped__"):
        for name in ("__setitem__", "flush"):
            wrap_attribute(cls, name, _write)
    offset = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
    _private[array._mmap] = os.path.abspath(arguments["filename"]), offset
    return array


def _is_large_and_old(file: Any, started_at: float) -> bool:
    """Return whether copying would be costly. A file that this command wrote is already a copy."""
    if not isinstance(file, str | os.PathLike) or not os.path.isfile(file):
        return False
    return os.path.getsize(file) > _MIN_BYTES and os.path.getctime(file) < started_at


def _write(write: Any, array: Any, *args: Any) -> Any:
    """Copy the file now, and map the copy at the same address, so that every view follows."""
    if array._mmap is not None and (source := _private.pop(array._mmap, None)):
        with open(source[0], "r+b") as file:
            file.seek(source[1])
            file.write(array._mmap)
            file.flush()
            address = ctypes.addressof(ctypes.c_char.from_buffer(array._mmap))
            sizes = ctypes.c_void_p(address), ctypes.c_size_t(len(array._mmap))
            modes = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
            libc.mmap(*sizes, *modes, file.fileno(), ctypes.c_long(source[1]))
    return write(array, *args)
