"""The worker's settings. docs/reference/settings.md describes each one."""

import socket
from pathlib import Path

from pydantic import Field, PositiveFloat

from trainprobe_common.settings import SharedSettings


class WorkerSettings(SharedSettings):
    url: str | None = None
    worker_name: str = Field(default_factory=socket.gethostname)
    data: Path | None = None
    gpus: str = "all"
    cpu_slots: int | None = Field(None, ge=0, le=256)
    queues: str = "default"
    #: If set, every job uses this interpreter, in place of its shell's or its project's.
    python: str | None = None
    pass_env: str = ""
    job_user: str | None = None
    busy_gpu_gb: float = 2
    busy_gpu_percent: float = 30
    look_seconds: PositiveFloat = 3
    flush_seconds: PositiveFloat = 0.2
    share_seconds: float = Field(60, ge=0, le=1e9)
    silence_seconds: PositiveFloat = 900
    kill_seconds: PositiveFloat = 3
    save_seconds: PositiveFloat = 60
    output_seconds: PositiveFloat = 60
