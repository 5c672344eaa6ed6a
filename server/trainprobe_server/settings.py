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

    @property
    def database(self) -> str:
        return self.database_url or self._sqlite("trainprobe.db")
