"""What Linux enforces, also for native code and child programs: overlay mounts, or Landlock."""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from . import disk
from .plan import Plan, is_inside
from .syscalls import bind, check, handles, libc, mount, overlay

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
_PR_SET_NO_NEW_PRIVS, _PR_SET_SECCOMP, _FILTER = 38, 22, 2
_FAIL_WITH, _ALLOW, _AF_INET, _AF_INET6 = 0x50000, 0x7FFF0000, 2, 10
_SOCKET_CALL = {"x86_64": 41, "aarch64": 198}
# Landlock's system calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
# Before version 3, Landlock lets a file be truncated.
_OLDEST_LANDLOCK = 3


def unshare() -> bool:
    """Give this process mounts of its own, if the system allows. It must have no threads yet."""
    if sys.platform != "linux":
        return False
    user, group = os.geteuid(), os.getegid()
    try:
        if libc.unshare(_CLONE_NEWNS):  # root needs no more, and so keeps its rights
            check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
            _write("setgroups", "deny")
            _write("uid_map", f"{user} {user} 1")
            _write("gid_map", f"{group} {group} 1")
        mount("none", "/", None, _MS_REC | _MS_SLAVE)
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
    version: int = libc.syscall(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    return version >= _OLDEST_LANDLOCK


def refuse_network() -> None:
    """With seccomp: from now on, neither this process nor its children can open an IP socket."""
    if sys.platform != "linux" or not (call := _SOCKET_CALL.get(os.uname().machine)):
        return
    load, equals, answer = 0x20, 0x15, 0x06
    steps = [
        *[(load, 0, 0, 0), (equals, 0, 4, call)],
        *[(load, 0, 0, 16), (equals, 1, 0, _AF_INET), (equals, 0, 1, _AF_INET6)],
        *[(answer, 0, 0, _FAIL_WITH | errno.ENETDOWN), (answer, 0, 0, _ALLOW)],
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    check(libc.prctl(_PR_SET_SECCOMP, _FILTER, program, 0, 0))


def _mount_overlays(plan: Plan) -> None:
    if os.readlink("/proc/self/ns/mnt") == _namespace_of_parent():
        raise OSError("this process has no mounts of its own")
    if plan.shared:
        disk.cover(plan)
        return
    with ExitStack() as stack:
        layers = [
            stack.enter_context(handles(each.upper, each.work, *each.lower))
            for each in plan.overlays
        ]
        real = stack.enter_context(handles(*plan.real))
        for each, (upper, work, *lower) in zip(plan.overlays, layers, strict=True):
            overlay(each.target, lower, upper, work)
        for folder, source in zip(plan.real, real, strict=True):
            bind(source, folder)


def _namespace_of_parent() -> str:
    with suppress(OSError):  # a process in a user namespace may not look at its parent
        return os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    return ""


def _lock(plan: Plan) -> None:
    """Landlock can only allow, so everything beside the protected folders gets a rule."""
    rights = _WRITE_FILE | _CHANGE_FOLDER | _REFER | _TRUNCATE
    ruleset = check(libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), 8, 0))
    for path in (*_beside("/", plan.protected), *plan.real):
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            allowed = rights if os.path.isdir(path) else _WRITE_FILE | _TRUNCATE
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    check(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _beside(path: str, protected: list[str]) -> Iterator[str]:
    if not any(is_inside(folder, [path]) for folder in protected):
        yield path
    elif path not in protected:
        with suppress(OSError):
            for name in os.listdir(path):
                yield from _beside(os.path.join(path, name), protected)


def _write(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)
