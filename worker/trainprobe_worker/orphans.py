"""Ending the daemons that a job left behind. Only a slot's own process may use this."""

import contextlib
import ctypes
import sys

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt() -> None:
    """On Linux, a descendant whose parent ends becomes this process's child, and not init's."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_all() -> None:
    """Kill and reap every descendant. A few rounds, since one may fork meanwhile."""
    for _ in range(10):
        if not (orphans := psutil.Process().children(recursive=True)):
            return
        for orphan in orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()
        psutil.wait_procs(orphans, timeout=0.5)
