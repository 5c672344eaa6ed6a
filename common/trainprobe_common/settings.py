"""The settings that the server and the worker share."""

from pathlib import Path
from typing import Literal
from urllib.parse import quote

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from trainprobe.home import data_folder


class SharedSettings(BaseSettings):
    """Each field is read from a `TRAINPROBE_*` environment variable."""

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
