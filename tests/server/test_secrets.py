"""A job's secrets reach its worker, and no viewer."""

import contextlib
import gzip
import json
import sqlite3

import pytest

from tests.support import ROOT
from tests.support.api import Api, sqlite_only
from trainprobe_client import Refused

SECRET = "hunter2-and-more"
ARGS = ["--api-key", SECRET, "--lr", "1"]


def shown(api, run_id):
    routes = ("", "/view", "/report", "/console", "/export")
    return "".join(api.http.get(f"/runs/{run_id}{route}").text for route in routes)


@sqlite_only
def test_a_secret_in_a_command_reaches_only_the_worker(api):
    run_id = api.launch(api.add_user("ann"), command=["python", "train.py", *ARGS])
    assert SECRET not in shown(api, run_id)
    assert SECRET in api.claim().command["words"]
    with pytest.raises(Refused, match="holds a secret of ann's"):
        api.client.rerun(run_id)


@sqlite_only
@pytest.mark.parametrize(
    "holder",
    [
        {"script": {"args": ARGS}},
        {"script": {"command": ["env", f"HF_TOKEN={SECRET}", "torchrun", "a.py", *ARGS]}},
        {"params": {"api_key": SECRET}},
    ],
)
def test_only_its_owner_can_run_a_probe_again_with_its_secret(api, holder):
    code = {"example": None, "source": "pass"} | holder
    theirs = api.submit(api.add_user("ann"), **code)
    with pytest.raises(Refused, match="Type its value"):
        api.client.rerun(theirs)
    again = api.client.rerun(api.submit(**code)).id
    assert SECRET not in shown(api, theirs) + shown(api, again) + api.http.get("/runs").text
    assert all(SECRET in str(api.claim(name=slot).assignment) for slot in "abc")


def test_the_secrets_that_an_earlier_release_stored_are_masked(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.api.TOKEN", "stored-token")
    file, stored = tmp_path / "old.db", ROOT / "tests/stored/format-3/trainprobe.db.gz"
    file.write_bytes(gzip.decompress(stored.read_bytes()))
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        [run_id] = database.execute("SELECT id FROM runs WHERE name = 'launched'").fetchone()
        change = "UPDATE runs SET command = ?, params = ? WHERE id = ?"
        database.execute(change, (json.dumps(ARGS), json.dumps({"token": SECRET}), run_id))
        printed = json.dumps({"type": "console", "text": f"started with {SECRET}"})
        change = "UPDATE events SET type = 'console', payload = ? WHERE run_id = ? AND type = ?"
        database.execute(change, (printed, run_id, "progress"))
    with contextlib.closing(Api(database_url=f"sqlite:///{file}")) as api:
        assert SECRET not in shown(api, run_id)
        assert "started with [masked]" in api.client.logs(run_id)
