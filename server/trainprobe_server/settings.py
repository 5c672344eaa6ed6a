"""The server's settings, from `TRAINPROBE_*` environment variables."""

import socket

from pydantic import Field, PositiveFloat, PositiveInt

from trainprobe_common.credentials import DEFAULT_PORT
from trainprobe_common.settings import SharedSettings


class ServerSettings(SharedSettings):
    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    allowed_hosts: str = ""
    database_url: str | None = None
    lease_seconds: PositiveFloat = 30
    heartbeat_seconds: PositiveFloat = 1
    sweep_seconds: PositiveFloat = 2
    max_attempts: PositiveInt = 3
    max_queued_per_user: PositiveInt = 2000
    worker_token: str | None = None
    files_url: str | None = None
    files_gb_per_user: PositiveFloat = 100
    public_url: str | None = None

    @property
    def link_base(self) -> str:
        """The base URL of the links in alerts."""
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        host = f"[{host}]" if ":" in host else host
        return (self.public_url or f"http://{host}:{self.port}").rstrip("/")

    @property
    def files(self) -> str:
        return self.files_url or str(self.home.absolute() / "files")

    @property
    def files_quota(self) -> int:
        return round(self.files_gb_per_user * 1e9)

    @property
    def database(self) -> str:
        return self.database_url or self._sqlite("trainprobe.db")
