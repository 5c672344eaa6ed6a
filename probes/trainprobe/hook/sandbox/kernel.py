"""Isolation that the kernel enforces, for native code and child programs too.

On Linux that is mounts or Landlock, and on macOS its sandbox.
"""

import ctypes
import errno
import json
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from . import disk
from .plan import SandboxPlan, is_inside
from .syscalls import bind, check, fd_paths, libc, mount, overlay

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
_PR_SET_NO_NEW_PRIVS, _PR_SET_SECCOMP, _FILTER = 38, 22, 2
_FAIL_WITH, _ALLOW, _AF_INET, _AF_INET6 = 0x50000, 0x7FFF0000, 2, 10
_SOCKET_CALL = {"x86_64": 41, "aarch64": 198}
# Landlock's system calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
# Before version 3, Landlock lets a file be truncated.
_MIN_LANDLOCK_VERSION = 3
# Metal writes its temporary files here, whatever TMPDIR says.
_MACOS_SCRATCH = "/var/folders"


def unshare() -> bool:
    """Move this process into a new mount namespace, and return whether the system allowed it.

    The process must not have started any threads.
    """
    if sys.platform != "linux":
        return False
    user, group = os.geteuid(), os.getegid()
    try:
        if libc.unshare(_CLONE_NEWNS):  # root needs no user namespace, and keeps its privileges
            check(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
            _write_proc_file("setgroups", "deny")
            _write_proc_file("uid_map", f"{user} {user} 1")
            _write_proc_file("gid_map", f"{group} {group} 1")
        mount("none", "/", None, _MS_REC | _MS_SLAVE)
    except OSError:
        return False
    return True


def enter(plan: SandboxPlan) -> None:
    """Give this process and its children the planned view. Overlays need `unshare` first."""
    if plan.overlays:
        _mount_overlays(plan)
    elif plan.locked and sys.platform == "darwin":
        _restrict_writes_on_macos(plan)
    elif plan.locked:
        _restrict_writes(plan)
    os.chdir(plan.cwd)


def can_refuse_writes() -> bool:
    return sys.platform == "darwin" or has_landlock()


def has_landlock() -> bool:
    version: int = libc.syscall(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    return version >= _MIN_LANDLOCK_VERSION


def block_network() -> None:
    """Install a seccomp filter, so that this process and its children cannot open IP sockets."""
    if sys.platform != "linux" or not (call := _SOCKET_CALL.get(os.uname().machine)):
        return
    # In BPF: if the call is `socket`, and its first argument is an IP family, fail; else allow.
    load, equals, ret = 0x20, 0x15, 0x06
    instructions = [
        *[(load, 0, 0, 0), (equals, 0, 4, call)],
        *[(load, 0, 0, 16), (equals, 1, 0, _AF_INET), (equals, 0, 1, _AF_INET6)],
        *[(ret, 0, 0, _FAIL_WITH | errno.ENETDOWN), (ret, 0, 0, _ALLOW)],
    ]
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *each) for each in instructions)
    )
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    check(libc.prctl(_PR_SET_SECCOMP, _FILTER, program, 0, 0))


def _mount_overlays(plan: SandboxPlan) -> None:
    if os.readlink("/proc/self/ns/mnt") == _namespace_of_parent():
        raise OSError("this process shares its parent's mount namespace")
    if plan.shared:
        disk.enter(plan)
        return
    with ExitStack() as stack:
        layers = [
            stack.enter_context(fd_paths(each.upper, each.work, *each.lower))
            for each in plan.overlays
        ]
        real = stack.enter_context(fd_paths(*plan.real))
        for each, (upper, work, *lower) in zip(plan.overlays, layers, strict=True):
            overlay(each.target, lower, upper, work)
        for folder, source in zip(plan.real, real, strict=True):
            bind(source, folder)


def _namespace_of_parent() -> str:
    with suppress(OSError):  # a process in a user namespace may not look at its parent
        return os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    return ""


def _restrict_writes(plan: SandboxPlan) -> None:
    """Make the protected folders read-only.

    Landlock rules can only allow access, so every path outside those folders gets a rule.
    """
    rights = _WRITE_FILE | _CHANGE_FOLDER | _REFER | _TRUNCATE
    ruleset = check(libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), 8, 0))
    for path in (*_unprotected_paths("/", plan.protected), *plan.real):
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            allowed = rights if os.path.isdir(path) else _WRITE_FILE | _TRUNCATE
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    check(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _restrict_writes_on_macos(plan: SandboxPlan) -> None:
    def rule(action: str, folders: list[str]) -> str:
        paths = (json.dumps(os.path.realpath(each), ensure_ascii=False) for each in folders)
        return "".join(f"({action} file-write* (subpath {path}))" for path in paths)

    # The last rule that matches wins.
    denied, allowed = rule("deny", plan.protected), rule("allow", [*plan.real, _MACOS_SCRATCH])
    profile, error = f"(version 1)(allow default){denied}{allowed}", ctypes.c_char_p()
    if libc.sandbox_init(os.fsencode(profile), ctypes.c_uint64(0), ctypes.byref(error)):
        raise OSError(f"macOS cannot protect your files from the command: {error.value!r}")


def _unprotected_paths(path: str, protected: list[str]) -> Iterator[str]:
    """Yield the topmost paths under `path` that neither are nor contain a protected folder."""
    if not any(is_inside(folder, [path]) for folder in protected):
        yield path
    elif path not in protected:
        with suppress(OSError):
            for name in os.listdir(path):
                yield from _unprotected_paths(os.path.join(path, name), protected)


def _write_proc_file(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)
