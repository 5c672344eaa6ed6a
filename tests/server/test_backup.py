import contextlib
import gzip
import json
import sqlite3

import pytest

import trainprobe as tp
import trainprobe_migrations
from tests.support import ROOT
from tests.support.api import Api, rows, sqlite_only
from tests.support.service import clean_environment, trainprobe
from trainprobe_server.errors import StartupError
from trainprobe_server.store import backup, schema
from trainprobe_server.store.database import Database

STORED = sorted((ROOT / "tests/stored").iterdir())


def everything(api):
    runs = api.client.list().runs
    return [api.http.get(f"/runs/{run.id}/export").json() for run in runs]


def test_a_backup_taken_while_running_restores_into_either_database(api, postgres, tmp_path):
    api.http.post("/links")
    api.submit(example=None, source="é", tags=["t"])
    api.claim().write(rows(x=[1, "NaN"]), {"type": "console", "text": "hi"})
    file = tmp_path / "backup.zip"
    settings = {"home": api.settings.home, "database_url": api.settings.database}
    assert "Wrote 1 runs" in trainprobe("backup", file, env=clean_environment(**settings)).stdout

    for url in (f"sqlite:///{tmp_path}/new.db", postgres.new_database()):
        backup.restore(Database(url), file)
        with contextlib.closing(Api(database_url=url)) as restored:
            assert everything(restored) == everything(api)
            assert restored.submit(restored.add_user("later"))
    with pytest.raises(StartupError, match="not empty"):
        backup.restore(api.database, file)


def test_a_damaged_backup_changes_nothing(tmp_path):
    content = bytearray((STORED[-1] / "backup.zip").read_bytes())
    content[len(content) // 2] ^= 0xFF
    (tmp_path / "bad.zip").write_bytes(content)
    database = Database(f"sqlite:///{tmp_path}/new.db")
    with pytest.raises(StartupError, match="damaged"):
        backup.restore(database, tmp_path / "bad.zip")
    assert backup.restore(database, STORED[-1] / "backup.zip")["runs"] > 0


def holds(found, stored):
    """Later versions may add fields, but must keep all that was there."""
    if isinstance(stored, dict):
        return all(holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_what_each_release_stored_opens_whole(folder, backend, tmp_path):
    url = backend.get("database_url") or f"sqlite:///{tmp_path}/old.db"
    if backend:
        backup.restore(Database(url), folder / "backup.zip")
    else:
        (tmp_path / "old.db").write_bytes(
            gzip.decompress((folder / "trainprobe.db.gz").read_bytes())
        )
    with contextlib.closing(Api(database_url=url)) as api:
        assert holds(
            everything(api), json.loads(gzip.decompress((folder / "exports.json.gz").read_bytes()))
        )
    loaded = tp.Report.load(folder / "report.json").model_dump(mode="json")
    assert holds(loaded, json.loads((folder / "report.json").read_text()))


@sqlite_only
def test_sqlite_is_copied_before_an_upgrade(api, monkeypatch):
    run_id, latest = api.submit(), trainprobe_migrations.REVISIONS[-1]
    monkeypatch.setattr(trainprobe_migrations, "REVISIONS", [latest, "next"])
    schema.migrate(api.database)
    with contextlib.closing(sqlite3.connect(f"{api.database.url.database}.{latest}.bak")) as copy:
        assert copy.execute("SELECT id FROM runs").fetchall() == [(run_id,)]
