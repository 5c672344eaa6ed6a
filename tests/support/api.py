"""The real server on a real socket, in this process. The test acts as the worker."""

import contextlib
import functools
import tempfile
import uuid
from pathlib import Path

import httpx
import pytest

from tests.support.service import TOKEN
from trainprobe.options import PROBES
from trainprobe_client import Client
from trainprobe_server import bootstrap, serving
from trainprobe_server.services import Services
from trainprobe_server.settings import ServerSettings


@functools.cache
def _empty_database():
    """Return the bytes of an SQLite database that is migrated once for all tests."""
    with tempfile.TemporaryDirectory() as home:
        serving.open_database(ServerSettings(home=home, database_url=None)).engine.dispose()
        return Path(home, "trainprobe.db").read_bytes()


class Api:
    def __init__(self, **settings):
        self.settings = ServerSettings(**{"port": 0, "sweep_seconds": 0.25} | settings)
        file = self.settings.home / "trainprobe.db"
        if not (self.settings.database_url or file.exists()):
            serving.make_home(self.settings)
            file.write_bytes(_empty_database())
        self.database = serving.open_database(self.settings)
        with self.database.write() as session:
            bootstrap.ensure_admin(session, TOKEN, self.settings.worker_token)
            self.worker_token = bootstrap.local_worker_token(session)
        self.start()
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1", headers=bearer(TOKEN), verify=False, timeout=60
        )
        self.client = Client(self.url, TOKEN)

    def start(self):
        self._running = contextlib.ExitStack()
        listener = self._running.enter_context(serving.listen(self.settings))
        self.url = serving.local_url(listener)
        self._running.enter_context(
            serving.serving(Services(self.settings, self.database), listener)
        )

    def stop(self):
        self._running.close()

    def close(self):
        self.http.close()
        self.client.close()
        self.stop()
        self.database.engine.dispose()

    def submit(self, token=TOKEN, **fields):
        body = {"probe": {"kind": "lr-range"}, "example": "fashion"} | fields
        response = self.http.post("/runs", json=body, headers=bearer(token))
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def launch(self, token=TOKEN, **fields):
        body = {"command": "python train.py"} | fields
        response = self.http.post("/launches", json=body, headers=bearer(token))
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def claim(self, id=None, probes=(*PROBES, "command", "helper"), unavailable=None, **slot):
        slot = {"worker": "node", "name": "cpu0", "device": "CPU"} | slot
        body = {"id": id or uuid.uuid4().hex, "slot": slot, "version": "0", "probes": probes}
        body["unavailable"] = unavailable
        response = self.http.post("/claims", json=body, headers=bearer(self.worker_token))
        assert response.is_success, response.text
        return Attempt(self, response.json()) if response.content else None

    def add_user(self, name, role="member"):
        return self.http.post("/users", json={"name": name, "role": role}).json()["token"]

    def state(self, run_id):
        return self.client.get(run_id).state


class Attempt:
    def __init__(self, api, assignment):
        self.run_id, self.number, self.token = map(assignment.get, ("run_id", "attempt", "token"))
        self.assignment, self.path = assignment, f"/runs/{self.run_id}/attempts/{self.number}"
        self._http, self._sequence, self.command = api.http, 0, assignment.get("command")
        self.other_slots = assignment.get("other_slots")

    def heartbeat(self):
        return self.post("heartbeat")

    def post(self, action, **body):
        return self._http.post(f"{self.path}/{action}", json=body, headers=bearer(self.token))

    def write(self, *events, sequence=None, end=None, spans=1):
        body = {"sequence": sequence or self._sequence + 1, "events": events, "end": end}
        body["spans"] = spans
        response = self._http.post(f"{self.path}/events", json=body, headers=bearer(self.token))
        if response.is_success:
            self._sequence = max(self._sequence, body["sequence"])
        return response

    def end(self, state="succeeded", **more):
        return self.write(end={"state": state, **more})


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def rows(series="range", **numbers):
    return {"type": "rows", "series": series, "numbers": numbers}


@pytest.fixture
def make_api(backend):
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(contextlib.closing(Api(**backend | settings)))


@pytest.fixture
def api(make_api):
    return make_api()


#: For tests of the layers above the store, where a second database would show nothing new.
sqlite_only = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("backend", ["postgres"], indirect=True)
