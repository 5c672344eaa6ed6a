"""Measuring the host's used and free memory, and recognising out-of-memory errors."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
import torch

# cuDNN, cuBLAS, MPS and the host's allocator raise a plain RuntimeError with one of these.
_PHRASES = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "not enough memory",
    "_alloc_failed",
    "bad_alloc",
    "memoryerror",
    "cudnn_status_internal_error_device_allocation_failed",
    "cudnn_status_internal_error_host_allocation_failed",
    # cuDNN's messages when none of its algorithms has room for its workspace.
    "cudnn_status_not_supported",
    "unable to find a valid cudnn algorithm",
    "unable to find an engine to execute this computation",
)
_CGROUP = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the limit's file, the usage's file, and the key for reclaimable pages.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)
_SAMPLE_SECONDS = 0.005


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means that the host or a device ran out of memory.

    >>> is_out_of_memory(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")), is_out_of_memory(KeyError())
    (True, False)
    """
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError | OSError)
        and any(phrase in str(error.args).lower() for phrase in _PHRASES)
    )


def host_in_use(processes: Sequence[int]) -> int:
    return sum(psutil.Process(each).memory_info().rss for each in processes)


def host_free() -> int:
    """Return the bytes that can be allocated without swapping or exceeding a container's limit."""
    free = int(psutil.virtual_memory().available)
    for limit, use, droppable in _CGROUP_FILES:
        try:
            lines = (_CGROUP / limit).with_name("memory.stat").read_text().splitlines()
            used = int((_CGROUP / use).read_text()) - int(dict(map(str.split, lines))[droppable])
            free = min(free, int((_CGROUP / limit).read_text()) - used)
        except (OSError, ValueError, KeyError):  # no such file, or the limit is "max"
            continue
    return free


class HostPeak:
    """Samples the peak memory of some processes in a `with` block. It may miss a brief peak."""

    def __init__(self, processes: Sequence[int]) -> None:
        self.peak, self._processes = 0, processes
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()
        self._sample()

    def _watch(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        with suppress(psutil.NoSuchProcess):  # the call being measured will raise the error
            self.peak = max(self.peak, host_in_use(self._processes))
