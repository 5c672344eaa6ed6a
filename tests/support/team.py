"""Servers and workers as separate processes, with short leases."""

import contextlib
import itertools

import pytest

from tests.support import eventually, free_port
from tests.support.service import COMMAND, TOKEN, Daemon, Service, clean_environment, is_alive

WORKER_TOKEN = "a-token-for-the-workers"
LEASE_SECONDS = 3
SETTINGS = {"lease_seconds": LEASE_SECONDS, "heartbeat_seconds": 0.2, "sweep_seconds": 0.2}
SETTINGS |= {"token": TOKEN, "worker_token": WORKER_TOKEN}


class Team(Service):
    def __init__(self, folder, backend, api=None):
        self.folder, self.backend = folder, backend
        self.port = api.settings.port if api else free_port()
        self._daemons, self._numbers = [], itertools.count()
        self.connect(f"http://127.0.0.1:{self.port}")
        self.server = api or self.start_server()

    def start_server(self, port=None):
        server = self._start(["server", "--port", str(port or self.port)], SETTINGS | self.backend)
        server.wait_for_log("Serving on")
        return server

    def start_worker(self, *flags, variables=None, **settings):
        defaults = {"url": self.url, "token": WORKER_TOKEN, "look_seconds": 0.5, "kill_seconds": 1}
        defaults["broker_url"] = self.backend.get("broker_url", "")
        return self._start(["worker", *flags], defaults | settings, variables)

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


@pytest.fixture
def workers(tmp_path, backend, make_api):
    """A team whose server is in this process, which starts sooner but cannot be killed."""
    api = make_api(home=tmp_path / "home", **SETTINGS)
    with contextlib.closing(Team(tmp_path, backend, api)) as running:
        yield running
