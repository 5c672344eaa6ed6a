"""The system calls that Python lacks."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_MS_BIND, _MS_REC, _EXCHANGE = 0x1000, 0x4000, 2
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1

libc = ctypes.CDLL(None, use_errno=True)


def overlay(target: str, lower: list[str], upper: str, work: str, extra_options: str = "") -> None:
    with fd_paths(upper, work, *lower) as (upper, work, *lower):
        layers = f"lowerdir={':'.join(lower)},upperdir={upper},workdir={work}"
        mount("overlay", target, "overlay", 0, f"{layers},userxattr,index=off{extra_options}")


def bind(source: str, target: str, *, read_only: bool = False) -> None:
    mount(source, target, None, _MS_BIND | _MS_REC)
    if read_only:
        path, change = os.fsencode(target), struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        if libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, path, _AT_RECURSIVE, change, len(change)):
            raise RuntimeError(f"{source} cannot be made read-only")


def replace_link(link: str, folder: str) -> None:
    """Replace a symlink with a folder, atomically where the system allows."""
    paths = _AT_FDCWD, os.fsencode(folder), _AT_FDCWD, os.fsencode(link)
    if hasattr(libc, "renameat2") and not libc.renameat2(*paths, _EXCHANGE):
        os.unlink(folder)
    else:
        os.unlink(link)
        os.rename(folder, link)


@contextmanager
def fd_paths(*paths: str) -> Iterator[list[str]]:
    """Yield a `/proc/self/fd` alias for each path.

    No later mount hides these, and they contain no comma or colon that would break mount options.
    """
    with ExitStack() as stack:
        descriptors = [os.open(path, os.O_PATH) for path in paths]
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        yield [f"/proc/self/fd/{descriptor}" for descriptor in descriptors]


def mount(source: str, target: str, filesystem: str | None, flags: int, options: str = "") -> None:
    arguments = os.fsencode(source), os.fsencode(target), filesystem and filesystem.encode()
    check(libc.mount(*arguments, ctypes.c_ulong(flags), options.encode()), target)


def check(result: int, path: str | None = None) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return result
