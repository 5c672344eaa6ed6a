"""`np.memmap` opens a file for writing by default, which copies it. We wait for the first write."""

import ctypes
import mmap
import os
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ..patching import wrap, wrap_attribute
from .plan import Plan
from .syscalls import libc

_SMALLEST, _MAP_FIXED = 4_000_000, 0x10
#: For each private mapping, the file and the offset that it shows.
_private: WeakKeyDictionary[mmap.mmap, tuple[str, int]] = WeakKeyDictionary()


def install(plan: Plan) -> None:
    wrap("numpy:memmap.__new__", partial(_open, os.path.getmtime(f"{plan.shared}/bin")))


def _open(since: float, new: Any, kind: Any, /, *args: Any, **options: Any) -> Any:
    given = (
        dict(zip(("filename", "dtype", "mode", "offset", "shape", "order"), args, strict=False))
        | options
    )
    file = given.get("filename")
    if given.get("mode", "r+") not in ("r+", "readwrite") or not _is_large_and_old(file, since):
        return new(kind, **given)
    try:
        array = new(kind, **given | {"mode": "c"})
    except ValueError:  # the file must grow
        return new(kind, **given)
    except OSError:  # Linux refuses a private mapping that is larger than the memory
        return new(kind, **given | {"mode": "r"})
    if not hasattr(kind.flush, "__wrapped__"):
        for name in ("__setitem__", "flush"):
            wrap_attribute(kind, name, _write)
    offset = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
    _private[array._mmap] = os.path.abspath(given["filename"]), offset
    return array


def _is_large_and_old(file: Any, since: float) -> bool:
    """A file that this start has written is a copy already."""
    if not isinstance(file, str | os.PathLike) or not os.path.isfile(file):
        return False
    return os.path.getsize(file) > _SMALLEST and os.path.getctime(file) < since


def _write(write: Any, array: Any, *args: Any) -> Any:
    """Copy the file now, and map the copy at the same address, so that every view follows."""
    if array._mmap is not None and (place := _private.pop(array._mmap, None)):
        with open(place[0], "r+b") as file:
            file.seek(place[1])
            file.write(array._mmap)
            file.flush()
            address = ctypes.addressof(ctypes.c_char.from_buffer(array._mmap))
            sizes = ctypes.c_void_p(address), ctypes.c_size_t(len(array._mmap))
            modes = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
            libc.mmap(*sizes, *modes, file.fileno(), ctypes.c_long(place[1]))
    return write(array, *args)
