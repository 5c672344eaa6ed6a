"""This process's place in a distributed job."""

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
    """0 also for a process that trains alone, as the tasks of a plain `srun` do."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    for name in ("RANK", "LOCAL_RANK"):
        if (given := os.environ.get(name, "")).isdigit():
            return int(given)
    task = os.environ.get("SLURM_PROCID", "")
    if task.isdigit() and int(task) and {"MASTER_ADDR", "WORLD_SIZE"} & os.environ.keys():
        _say_once(task)
        return int(task)
    return 0


@functools.cache
def _say_once(task: str) -> None:
    log.warning(
        "trainprobe takes Slurm task %s for a rank of a distributed job, and records only task 0. "
        "If it trains alone, set RANK=0.",
        task,
    )


def job_name() -> str:
    """The same on every rank, and found with no collective, which would hang a rank alone in it."""
    parts = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    if parts[0] in _LOOPBACK and not os.environ.get("SLURM_JOB_ID"):
        parts.append(socket.gethostname())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
