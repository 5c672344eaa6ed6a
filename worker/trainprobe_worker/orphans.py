"""Kills the daemons that a job left behind. Only a slot's process may use this."""

import contextlib
import ctypes
import sys

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt() -> None:
    """On Linux, make orphaned descendants children of this process instead of init."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_all() -> None:
    """Kill and reap every descendant, in several rounds, since one may fork meanwhile."""
    for _ in range(10):
        if not (orphans := psutil.Process().children(recursive=True)):
            return
        for orphan in orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()
        psutil.wait_procs(orphans, timeout=0.5)
