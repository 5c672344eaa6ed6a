"""Tracked processes for tests: real ones, and simulated ones with no threads."""

import contextlib
import subprocess
import sys
import time
import uuid

import pytest

from tests.support.service import TOKEN, clean_environment
from trainprobe.home import data_folder
from trainprobe_client.capture.metrics import MetricLog
from trainprobe_client.sending.delivery import Delivery, send_abandoned
from trainprobe_client.sending.spool import Header, Spool
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials
from trainprobe_common.errors import Unreachable
from trainprobe_common.protocol import AttemptOutcome, EventBatch, SegmentStart

RUN = "abcdef1234"


@pytest.fixture
def server(make_api, monkeypatch):
    """An `api` that `track` finds through the environment."""
    api = make_api()
    monkeypatch.setenv("TRAINPROBE_URL", api.url)
    monkeypatch.setenv("TRAINPROBE_TOKEN", TOKEN)
    return api


def series(api, run_id, name="loss"):
    return api.client.report(run_id).series.get(name, {"step": [], "value": []})


def script(api, body, *arguments, exit_seconds=60, **variables):
    """Start a process that runs `body`, with a tracked `run` unless `body` calls `track` itself."""
    # A shell's background jobs start with SIGINT ignored.
    source = "import os, signal, sys, time\nfrom trainprobe_client import track\n"
    source += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    source += body if "track(" in body else f"run = track({exit_seconds=})\n{body}"
    environment = clean_environment(url=api.url, token=TOKEN, home=data_folder()) | variables
    command = [sys.executable, "-u", "-c", source, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


class FlakyTransport(Transport):
    """Counts the batches that it sends, and can simulate the loss of a response."""

    batches, loses_response = 0, False

    def request(self, method, path, *rest, **options):
        response = super().request(method, path, *rest, **options)
        if path.endswith("/events"):
            self.batches += 1
            if self.loses_response:
                self.loses_response = False
                raise Unreachable("The answer was lost.")
        return response


class Node:
    """A machine, with a spool folder of its own."""

    def __init__(self, api, folder):
        self.folder, self.line = folder, FlakyTransport(Credentials(api.url, TOKEN))
        self.processes = []

    def start(self, run_id=RUN, **fields):
        start = SegmentStart(run_id=run_id, id=uuid.uuid4().hex, began_at=time.time(), **fields)
        self.processes.append(SimulatedProcess(self, start))
        return self.processes[-1]

    def sync(self):
        return send_abandoned(self.line, self.folder)

    def close(self):
        for process in self.processes:
            process.die()
        self.line.close()


class SimulatedProcess:
    """A simulated tracked process, which sends only when `send` is called."""

    def __init__(self, node, start):
        self.began_at = self.active_at = start.began_at
        self.spool = Spool.create(Header(url=node.line.url, start=start), node.folder)
        self.delivery = Delivery(node.line, self.spool)
        self._metrics, self._sequence = MetricLog(is_resumed=start.resumed), 0

    def write(self, *events, end=None):
        self._sequence, self.active_at = self._sequence + 1, time.time()
        self.spool.append(
            EventBatch(sequence=self._sequence, events=events, end=end, at=self.active_at)
        )
        return self

    def log(self, steps, value=1.0, name="loss"):
        """Write one batch with a point at each step. A step may be `None`."""
        for step in steps:
            self._metrics.add({name: value}, step)
        return self.write(*self._metrics.take())

    def send(self):
        self.delivery.deliver()
        return self

    def end(self, state="succeeded"):
        return self.write(end=AttemptOutcome(state=state))

    def die(self):
        self.spool.close(delete=self.delivery.ended)


@pytest.fixture
def make_node(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda api: stack.enter_context(
            contextlib.closing(Node(api, tmp_path / uuid.uuid4().hex))
        )


@pytest.fixture
def node(make_node, api):
    return make_node(api)
