"""Keeps background threads off the GPU while the training thread captures a CUDA graph.

In torch's default mode, a read of a tensor from any thread makes the capture fail.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from .patching import wrap_attribute

# A signal handler may read at any moment, so readers time out to avoid a deadlock.
_WAIT_SECONDS = 1
_reading = threading.RLock()
_capturing: WeakSet[Any] = WeakSet()
_watched: set[type] = set()


def watch() -> None:
    """Start tracking graph captures, if torch has been imported."""
    graph = getattr(sys.modules.get("torch.cuda"), "CUDAGraph", None)
    if graph and graph not in _watched:
        _watched.add(graph)
        wrap_attribute(graph, "capture_begin", _begin)
        wrap_attribute(graph, "capture_end", _end)


@contextmanager
def between_captures() -> Iterator[bool]:
    """Yield whether tensors may be read now. If so, no capture begins until the block ends."""
    watch()
    lock = _reading
    has_lock = lock.acquire(timeout=_WAIT_SECONDS)
    try:
        yield has_lock and not _capturing
    finally:
        if has_lock:
            lock.release()


def _begin(begin: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
    _capturing.add(graph)  # first, or a busy reader could take the lock again and again
    try:
        with _reading:
            begin(graph, *args, **kwargs)
    except BaseException:
        _capturing.discard(graph)
        raise


def _end(end: Callable[..., None], graph: Any, *args: Any, **kwargs: Any) -> None:
    try:
        end(graph, *args, **kwargs)
    finally:
        _capturing.discard(graph)


def _renew_lock() -> None:
    """Give a forked child a new lock, since the thread that held the old one is gone."""
    global _reading
    _reading = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
