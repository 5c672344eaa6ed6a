"""Identifies this process's rank, and the distributed job that it belongs to."""

import functools
import hashlib
import logging
import os
import socket
import sys

log = logging.getLogger(__name__)
_LOOPBACK = ("", "localhost", "127.0.0.1", "::1")
_JOB_VARIABLES = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "SLURM_JOB_ID",
)


def rank() -> int:
    """Return the rank.

    It is 0 for a process that trains alone, such as a task of a plain `srun`.
    """
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    for name in ("RANK", "LOCAL_RANK"):
        if (given := os.environ.get(name, "")).isdigit():
            return int(given)
    task = os.environ.get("SLURM_PROCID", "")
    if task.isdigit() and int(task) and {"MASTER_ADDR", "WORLD_SIZE"} & os.environ.keys():
        _warn_about_slurm_task(task)
        return int(task)
    return 0


@functools.cache
def _warn_about_slurm_task(task: str) -> None:
    log.warning(
        "trainprobe: Slurm task %s is part of a distributed job, so only task 0 records the run. "
        "If each task is a separate run, set RANK=0.",
        task,
    )


def job_name() -> str:
    """Return a name that is the same on every rank of this job.

    It uses no collective, which would hang unless every rank called it.
    """
    parts = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    if parts[0] in _LOOPBACK and not os.environ.get("SLURM_JOB_ID"):
        parts.append(socket.gethostname())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
