"""Starting trainprobe's server and its peer's in the same way."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from tests.support import eventually, free_port
from tests.support.service import Daemon


class Started(NamedTuple):
    http: httpx.Client
    daemon: Any
    #: From the command to a healthy answer.
    seconds: float


@contextlib.contextmanager
def start(command: list[str], environment: dict[str, str], health: str) -> Iterator[Started]:
    """Any server, on a database that it has made before."""
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300) as http,
    ):

        def is_healthy() -> bool:
            with contextlib.suppress(httpx.TransportError):
                return http.get(health).is_success
            return False

        for is_measured in (False, True):
            began = time.perf_counter()
            daemon = Daemon(
                [*command, "--port", str(port)], environment, Path(folder, "log"), cwd=folder
            )
            try:
                eventually(is_healthy, 300)
                if is_measured:
                    yield Started(http, daemon, time.perf_counter() - began)
            finally:
                os.killpg(daemon.process.pid, signal.SIGTERM)
                daemon.stop()
