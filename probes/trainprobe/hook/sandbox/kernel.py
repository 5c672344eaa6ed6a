"""What Linux enforces, also for native code and child programs: overlay mounts, or Landlock."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from .plan import Plan, is_inside

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_SET_NO_NEW_PRIVS = 38
# Landlock's system calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
# Before version 3, Landlock lets a file be truncated.
_OLDEST_LANDLOCK = 3

_libc = ctypes.CDLL(None, use_errno=True)


def unshare() -> bool:
    """Give this process mounts of its own, if the system allows. It must have no threads yet."""
    if sys.platform != "linux":
        return False
    user, group = os.geteuid(), os.getegid()
    try:
        if _libc.unshare(_CLONE_NEWNS):  # root needs no more, and so keeps its rights
            _check(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
            _write("setgroups", "deny")
            _write("uid_map", f"{user} {user} 1")
            _write("gid_map", f"{group} {group} 1")
        _mount("none", "/", None, _MS_REC | _MS_SLAVE)
    except OSError:
        return False
    return True


def enter(plan: Plan) -> None:
    """Give this process and its children the planned view. Overlays need `unshare` first."""
    if plan.overlays:
        _mount_overlays(plan)
    elif plan.locked:
        _lock(plan)
    os.chdir(plan.cwd)


def has_landlock() -> bool:
    version: int = _libc.syscall(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    return version >= _OLDEST_LANDLOCK


def _mount_overlays(plan: Plan) -> None:
    if os.readlink("/proc/self/ns/mnt") == _namespace_of_parent():
        raise OSError("this process has no mounts of its own")
    with ExitStack() as stack:

        def handle(path: str) -> str:
            """A name that no mount hides, and that holds no comma or colon."""
            descriptor = os.open(path, os.O_PATH)
            stack.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        options = [
            f"lowerdir={':'.join(map(handle, each.lower))},upperdir={handle(each.upper)},"
            f"workdir={handle(each.work)},userxattr,index=off"
            for each in plan.overlays
        ]
        real = {folder: handle(folder) for folder in plan.real}
        for overlay, option in zip(plan.overlays, options, strict=True):
            _mount("overlay", overlay.target, "overlay", 0, option)
        for folder, source in real.items():
            _mount(source, folder, None, _MS_BIND | _MS_REC)


def _namespace_of_parent() -> str:
    with suppress(OSError):  # a process in a user namespace may not look at its parent
        return os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    return ""


def _lock(plan: Plan) -> None:
    """Landlock can only allow, so everything beside the protected folders gets a rule."""
    rights = _WRITE_FILE | _CHANGE_FOLDER | _REFER | _TRUNCATE
    ruleset = _check(_libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), 8, 0))
    for path in (*_beside("/", plan.protected), *plan.real):
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            allowed = rights if os.path.isdir(path) else _WRITE_FILE | _TRUNCATE
            _libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _check(_libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _beside(path: str, protected: list[str]) -> Iterator[str]:
    if not any(is_inside(folder, [path]) for folder in protected):
        yield path
    elif path not in protected:
        with suppress(OSError):
            for name in os.listdir(path):
                yield from _beside(os.path.join(path, name), protected)


def _mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    words = os.fsencode(source), os.fsencode(target), kind and kind.encode()
    _check(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()), target)


def _write(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)


def _check(result: int, path: str | None = None) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return result
