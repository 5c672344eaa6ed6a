"""A server on a full disk reports it, and can still delete a run."""

import contextlib
import random
import subprocess

import pytest

from tests.support import eventually
from tests.support.api import Attempt, rows
from tests.support.service import COMMAND
from tests.support.team import Team


@pytest.fixture
def team(tmp_path, monkeypatch):
    """A server whose data folder is a 32 MB file system that only it can see."""
    (home := tmp_path / "home").mkdir()
    mount = 'mount -t tmpfs -o size=32m none "$0" && exec "$@"'
    on_small_disk = ["env", "unshare", "--map-root-user", "--mount", "sh", "-c", mount, home]
    if subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux's user namespaces")
    monkeypatch.setattr("tests.support.team.COMMAND", [*on_small_disk, *COMMAND])
    with contextlib.closing(Team(tmp_path, {"lease_seconds": 600})) as running:
        running.http.base_url = f"{running.url}/api/v1"
        yield running


def test_a_full_disk_is_named_and_deleting_makes_room(team):
    def begin(run_id):
        return Attempt(team, team.http.post("/segments", json={"run_id": run_id, "id": "1"}).json())

    draw = random.Random(0)
    noise = rows(x=[draw.random() for _ in range(20_000)])
    old, live = begin("oldrun"), begin("liverun")
    for _ in range(10):
        old.write(noise)
    assert old.end().is_success

    answers = (live.write(noise) for _ in range(1000))
    refusal = next(answer for answer in answers if not answer.is_success)
    assert refusal.status_code == 507
    assert "disk is full" in refusal.text
    assert team.http.get(f"{team.url}/readyz").json()["down"] == ["disk"]

    team.client.delete("oldrun")
    assert live.write(noise).is_success
    eventually(lambda: team.http.get(f"{team.url}/readyz").is_success)
