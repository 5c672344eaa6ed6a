import socket
import sys
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import Field, PositiveFloat
from pydantic_settings import BaseSettings, SettingsConfigDict

from trainprobe.home import data_folder


class SharedSettings(BaseSettings):
    """What the server and the worker both read from `TRAINPROBE_*` variables."""

    model_config = SettingsConfigDict(
        env_prefix="TRAINPROBE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=data_folder)
    token: str | None = None
    broker_url: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    @property
    def broker(self) -> str:
        return self.broker_url or self._sqlite("broker.db")

    def _sqlite(self, file: str) -> str:
        return f"sqlite:///{quote(str(self.home.absolute() / file))}"


class WorkerSettings(SharedSettings):
    url: str | None = None
    worker_name: str = Field(default_factory=socket.gethostname)
    data: Path | None = None
    gpus: str = "all"
    cpu_slots: int | None = Field(None, ge=0, le=256)
    queues: str = "default"
    python: str = sys.executable
    pass_env: str = ""
    job_user: str | None = None
    busy_gpu_gb: float = 2
    busy_gpu_percent: float = 30
    look_seconds: PositiveFloat = 3
    flush_seconds: PositiveFloat = 0.2
    silence_seconds: PositiveFloat = 900
    kill_seconds: PositiveFloat = 3
