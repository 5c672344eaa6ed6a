"""Servers and workers as separate processes, with short leases."""

import contextlib
import itertools

import pytest

from tests.support import eventually, free_port
from tests.support.service import COMMAND, TOKEN, Daemon, Service, clean_environment, is_alive
from tests.support.toys import SOURCE

WORKER_TOKEN = "a-token-for-the-workers"
LEASE_SECONDS = 3


class Team(Service):
    def __init__(self, folder, backend):
        self.folder, self.backend, self.port = folder, backend, free_port()
        self._daemons, self._numbers = [], itertools.count()
        self.connect(f"http://127.0.0.1:{self.port}")
        self.server = self.start_server()

    def start_server(self, port=None):
        timings = {"lease_seconds": LEASE_SECONDS, "heartbeat_seconds": 0.2, "sweep_seconds": 0.2}
        tokens = {"token": TOKEN, "worker_token": WORKER_TOKEN}
        server = self._start(
            ["server", "--port", str(port or self.port)], timings | tokens | self.backend
        )
        server.said("Serving on")
        return server

    def start_worker(self, *flags, variables=None, **settings):
        own = {"url": self.url, "token": WORKER_TOKEN, "look_seconds": 0.5, "kill_seconds": 1}
        own["broker_url"] = self.backend.get("broker_url", "")
        return self._start(["worker", *flags], own | settings, variables)

    def training(self, source=SOURCE, steps=60, **fields):
        """A run that has begun to send points, and has a few seconds to go."""
        run_id = self.submit_source(source, {"pause": 0.05}, fields, early_stop=False, steps=steps)
        eventually(lambda: self.points(run_id))
        return run_id

    def assert_whole(self, run_id, attempts=1, steps=60):
        """It ended once, as succeeded, with each point once."""
        states = [event.state for event in self.client.stream(run_id) if event.type == "state"]
        assert states == ["queued", "running"] * attempts + ["succeeded"]
        assert self.points(run_id) == list(range(1, steps + 1))

    def close(self):
        family = [process for daemon in self._daemons for process in daemon.family()]
        for daemon in reversed(self._daemons):
            daemon.stop()
        eventually(lambda: not any(map(is_alive, family)))

    def _start(self, arguments, settings, variables=None):
        environment = clean_environment(**{"home": self.folder / "home"} | settings) | (
            variables or {}
        )
        log = self.folder / f"{arguments[0]}-{next(self._numbers)}.log"
        self._daemons.append(Daemon([*COMMAND, *arguments], environment, log, cwd=self.folder))
        return self._daemons[-1]


@pytest.fixture
def team(tmp_path, backend):
    with contextlib.closing(Team(tmp_path, backend)) as running:
        yield running
