"""Runs the real `trainprobe` commands for tests, mostly as real processes."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
from unittest.mock import patch

import httpx
import psutil
import pytest

from tests.support import eventually, free_port
from tests.support.toys import SOURCE
from trainprobe_cli.main import main
from trainprobe_client import Client

COMMAND = [sys.executable, "-m", "trainprobe_cli"]
TOKEN = "a-token-for-the-tests"


def clean_environment(**settings):
    inherited = {name: v for name, v in os.environ.items() if not name.startswith("TRAINPROBE_")}
    return inherited | {f"TRAINPROBE_{name.upper()}": str(v) for name, v in settings.items()}


def trainprobe(*arguments, cwd=None, env=None, command=COMMAND):
    return subprocess.run(
        [*command, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True
    )


def cli(*arguments, cwd=".", env=None):
    """Like `trainprobe`, but in this process. For commands that only call a server or print."""
    words = ["trainprobe", *map(str, arguments)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        patch.dict(os.environ, env or {}, clear=bool(env)),
        patch.multiple(sys, argv=words, stdout=out, stderr=err, excepthook=sys.excepthook),
        contextlib.chdir(cwd),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    printed = (stream.buffer.getvalue().decode() for stream in (out, err))
    return subprocess.CompletedProcess(words, ended.value.code, *printed)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Daemon:
    """A long-running command whose output goes to a log file."""

    def __init__(self, command, env, log, **options):
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command, env=env, stdout=output, stderr=output, start_new_session=True, **options
            )

    def wait_for_log(self, pattern):
        def look():
            found = re.search(pattern, self.log.read_text())
            assert found or self.process.poll() is None, self.log.read_text()
            return found

        return eventually(look)

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def kill(self):
        """Kill a worker and its slots, but leave its job running."""
        for process in (self.process, *self.running("trainprobe_worker.slot")):
            process.kill()

    def running(self, module):
        """The descendants that run `python -m module`."""
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                found += [process] if module in process.cmdline() else []
        return found

    def stop(self, number=signal.SIGTERM):
        if self.process.poll() is None:
            self.process.send_signal(number)
        try:
            return self.process.wait(20)
        finally:
            self.process.kill()


class Service:
    """Helpers for driving a running server."""

    def connect(self, url):
        self.url, self.client = url, Client(url, TOKEN)
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60
        )

    def submit_source(self, source, params=None, fields=None, **options):
        body = {"source": source, "probe": {"kind": "lr-range"} | options, "params": params or {}}
        response = self.http.post("/api/v1/runs", json=body | {"cache": False} | (fields or {}))
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def points(self, run_id):
        return self.client.report(run_id).series.get("range", {}).get("step", [])

    def training(self, source=SOURCE, steps=60, **fields):
        """Submit a run, and return its id once it has sent points and has a few seconds to go."""
        run_id = self.submit_source(source, {"pause": 0.05}, fields, early_stop=False, steps=steps)
        eventually(lambda: self.points(run_id))
        return run_id

    def assert_completed(self, run_id, attempts=1, steps=60):
        """Assert that the run succeeded exactly once, and has each point exactly once."""
        states = [event.state for event in self.client.stream(run_id) if event.type == "state"]
        assert states == ["queued", "running"] * attempts + ["succeeded"]
        assert self.points(run_id) == list(range(1, steps + 1))


class Laptop(Service):
    """`trainprobe up`, with a fresh data folder."""

    def __init__(self, home, *flags, command=COMMAND, **settings):
        self.home, self.port = home, free_port()
        self.connect(f"http://127.0.0.1:{self.port}")
        self._command = [*command, "up", "--port", str(self.port), *flags]
        self._settings = {"home": home, "token": TOKEN, "heartbeat_seconds": 0.2} | settings
        #: The environment of a second terminal on this machine.
        self.env = clean_environment(home=home)
        self.start()

    def start(self):
        log = self.home.parent / f"{self.home.name}.log"
        self.daemon = Daemon(
            self._command, clean_environment(**self._settings), log, cwd=log.parent
        )
        self.link = self.daemon.wait_for_log(r"http://\S+/login\S+")[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.daemon.stop()
        self.client.close()
        self.http.close()


@pytest.fixture(scope="session")
def laptop(tmp_path_factory):
    with Laptop(tmp_path_factory.mktemp("laptop"), "--no-example") as running:
        yield running
