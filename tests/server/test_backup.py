import contextlib
import os
import sqlite3

import pytest

import trainprobe_migrations
from tests.support import ROOT
from tests.support.api import Api, rows, sqlite_only
from tests.support.service import COMMAND, clean_environment, trainprobe
from trainprobe_server.errors import StartupError
from trainprobe_server.store import backup
from trainprobe_server.store.db import schema
from trainprobe_server.store.db.database import Database

STORED = sorted((ROOT / "tests/stored").glob("format-*"))


def export_all(api):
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
            assert export_all(restored) == export_all(api)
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


@sqlite_only
def test_a_backup_that_fails_leaves_no_file(api, tmp_path):
    api.submit(example=None, source=os.urandom(400_000).hex())
    small_disk = ["sh", "-c", 'ulimit -f 200; exec "$@"', "sh", *COMMAND]
    environment = clean_environment(home=api.settings.home)
    failed = trainprobe("backup", tmp_path / "runs.zip", env=environment, command=small_disk)
    assert failed.returncode == 1
    assert failed.stderr.startswith("error: ")
    assert list(tmp_path.iterdir()) == []


@sqlite_only
def test_sqlite_is_copied_before_an_upgrade(api, monkeypatch):
    run_id, latest = api.submit(), trainprobe_migrations.REVISIONS[-1]
    monkeypatch.setattr(trainprobe_migrations, "REVISIONS", [latest, "next"])
    schema.migrate(api.database)
    with contextlib.closing(sqlite3.connect(f"{api.database.url.database}.{latest}.bak")) as copy:
        assert copy.execute("SELECT id FROM runs").fetchall() == [(run_id,)]
