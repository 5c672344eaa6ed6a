"""What each release stored opens whole, and the last release's client still works."""

import contextlib
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys

import pytest

import trainprobe as tp
from tests.support import ROOT, eventually
from tests.support.api import Api, sqlite_only
from tests.support.service import TOKEN, clean_environment
from tests.support.tracking import series
from trainprobe.tuning.trial import Length, Trial
from trainprobe_server.store import backup
from trainprobe_server.store.db.database import Database
from trainprobe_server.store.files.file_store import FileStore

STORED = sorted((ROOT / "tests/stored").glob("format-*"))
LAST_RELEASE = "5b31c51"


def holds(found, stored):
    """Later versions may add fields, but must keep all that was there."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def opened(folder, backend, tmp_path):
    """SQLite gets the database file, and PostgreSQL the backup."""
    url = backend.get("database_url") or f"sqlite:///{tmp_path}/old.db"
    if backend:
        backup.restore(Database(url), folder / "backup.zip")
    else:
        content = gzip.decompress((folder / "trainprobe.db.gz").read_bytes())
        (tmp_path / "old.db").write_bytes(content)
    return contextlib.closing(Api(database_url=url, lease_seconds=600))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_what_each_release_stored_opens_whole(folder, backend, tmp_path, make_node, monkeypatch):
    monkeypatch.setattr("tests.support.api.TOKEN", "stored-token")
    monkeypatch.setattr("tests.support.tracking.TOKEN", "stored-token")
    with opened(folder, backend, tmp_path) as api:
        runs = {run.name: run.id for run in api.client.list().runs}
        exports = [api.http.get(f"/runs/{run_id}/export").json() for run_id in runs.values()]
        stored = json.loads(gzip.decompress((folder / "exports.json.gz").read_bytes()))
        assert holds(exports, stored)
        assert api.client.get(runs["published"]).kind == "probe"
        [found] = api.client.list(q="net.width=8 max.loss=2 min.loss=1").runs
        assert found.name == "resumed"
        replayed = tp.Report()
        for event in api.client.stream(runs["published"]):
            replayed.add(event)
        assert replayed.series["range"] == api.client.report(runs["published"]).series["range"]

        node = make_node(api)
        node.start(runs["resumed"], resumed=True).log([None], 0).end().send()
        assert series(api, runs["resumed"])["step"] == list(range(1301))
        assert series(api, runs["resumed"])["value"] == [2] * 1100 + [1] * 200 + [0]
        streamed = [e for e in api.client.stream(runs["resumed"]) if e.type == "rows"]
        assert sum(event.count for event in streamed if event.series == "loss") == 1401
        assert ("monitor", "layers") in {(event.stage, event.series) for event in streamed}

        for file in (folder / "spool").iterdir():
            moved = re.sub(r"http://127\.0\.0\.1:\d+", api.url, file.read_text())
            (node.folder / file.name).write_text(moved)
        synced = {api.client.get(run_id).name: run_id for run_id in node.sync()}
        states = {name: api.state(run_id) for name, run_id in synced.items()}
        assert states == {"cut off": "lost", "offline": "succeeded"}
        for run_id in synced.values():
            assert series(api, run_id)["value"] == list(range(100))
        run, times = api.client.get(synced["offline"]), series(api, synced["offline"])["time"]
        span = [run.started_at.timestamp(), run.ended_at.timestamp()]
        assert span == pytest.approx([times[0], times[-1]], abs=10)

    loaded = tp.Report.load(folder / "report.json").model_dump(mode="json")
    assert holds(loaded, json.loads((folder / "report.json").read_text()))


@pytest.mark.parametrize("folder", STORED[2:], ids=lambda folder: folder.name)
def test_stored_files_are_restored_and_a_stored_study_goes_on(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.api.TOKEN", "stored-token")
    url, files = f"sqlite:///{tmp_path}/old.db", str(tmp_path / "files")
    backup.restore(Database(url), folder / "backup.zip", FileStore(files))
    with contextlib.closing(Api(database_url=url, files_url=files)) as api:
        runs = {run.name: run.id for run in api.client.list().runs}
        assert api.client.download(runs["launched"], "note.txt", tmp_path).read_text() == "kept\n"
        api.client.continue_study(runs["study"], 6)
        assert eventually(api.claim).command["words"][:2] == ["python", "fit.py"]
        assert api.client.report(runs["study"]).series["trials"]["number"] == [1, 2, 3]


def test_a_stored_trial_keeps_its_length_and_learning_rate():
    trial = Trial.model_validate({"number": 1, "role": "candidate", "budget": 5, "halvings": 3})
    assert (trial.rung, Length.model_validate({"rate_factor": 2}).lr_factor) == (3, 2)


def test_long_integers_that_were_stored_rounded_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.api.TOKEN", "stored-token")
    file = tmp_path / "old.db"
    file.write_bytes(gzip.decompress((STORED[2] / "trainprobe.db.gz").read_bytes()))
    with contextlib.closing(sqlite3.connect(file)) as old, old:
        for seed, [run] in enumerate(old.execute("SELECT id FROM runs LIMIT 2").fetchall(), 2**62):
            settings = json.dumps({"data": {"seed": seed}})
            old.execute("UPDATE runs SET params = ? WHERE id = ?", [settings, run])
            row = "INSERT INTO params (run_id, name, number) VALUES (?, 'data.seed', ?)"
            old.execute(row, [run, float(seed)])
    with contextlib.closing(Api(database_url=f"sqlite:///{file}")) as api:
        assert [each.id for each in api.client.list(q=f"data.seed={seed}").runs] == [run]


@pytest.fixture
def run_old(api, tmp_path):
    """Runs Python with the last release's packages, and a data folder of this name."""
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x"], cwd=tmp_path, input=archive.stdout, check=True)
    packages = ("cli", "client", "common", "probes")
    path = os.pathsep.join(str(tmp_path / name) for name in packages)

    def run(home, *arguments):
        settings = clean_environment(url=api.url, token=TOKEN, home=tmp_path / home)
        command, environment = [sys.executable, *arguments], settings | {"PYTHONPATH": path}
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)

    return run


TRACK = """
from trainprobe_client import track
with track("old", resume="oldrun", exit_seconds={wait}) as run:
    for step in range({first}, {first} + 10):
        run.log({{"loss": {first}}}, step=step)
    {end}
"""
READ = """
import trainprobe as tp
from trainprobe_client import Client
client = Client()
print(client.cancel(client.submit("gpt", tp.LrRange()).id).state)
for run in [run for run in client.list().runs if run.tracked]:
    streamed = sum(event.count for event in client.stream(run.id) if event.type == "rows")
    print(run.state, run.values, streamed, len(client.report(run.id).series["loss"]["step"]))
"""


@sqlite_only
def test_the_last_releases_client_tracks_syncs_late_submits_and_reads(api, node, run_old):
    node.start("newrun").log(range(3)).end().send()
    script = api.submit(example=None, source="pass", script={"args": ["--epochs", "1"]})
    assert api.client.rerun(script).code.script.args == ["--epochs", "1"]
    api.stop()
    run_old("first", "-c", TRACK.format(wait=0, first=0, end="run.finish(OSError())"))
    api.start()
    run_old("second", "-c", TRACK.format(wait=60, first=10, end=""))
    assert "sent" in run_old("first", "-m", "trainprobe_cli", "sync")
    assert run_old("first", "-c", READ).splitlines() == [
        "cancelled",
        "succeeded {'loss': 10.0} 20 20",
        "succeeded {'loss': 1.0} 3 3",
    ]
