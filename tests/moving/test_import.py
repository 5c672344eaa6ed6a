"""`trainprobe import`, on what the real libraries wrote."""

import math
import os
import shutil
import time
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
import torch
from mlflow import MlflowClient
from mlflow.entities import Metric
from torch.utils.tensorboard import SummaryWriter
from typer.testing import CliRunner

from tests.support.api import sqlite_only
from tests.support.service import TOKEN
from tests.support.tracking import series
from trainprobe import ProbeError
from trainprobe_cli.main import app
from trainprobe_client import track
from trainprobe_client.importing import sending
from trainprobe_server.store.models import Alert, Destination

THEN = 1_700_000_000


@pytest.fixture(autouse=True)
def small_batches_and_own_variables(monkeypatch):
    monkeypatch.setattr(sending, "_POINTS_PER_BATCH", 7)
    with patch.dict(os.environ, MLFLOW_ALLOW_FILE_STORE="true"):
        yield


def imported(*arguments, status=0):
    done = CliRunner().invoke(app, ["import", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def by_name(server, **filters):
    return {run.name: run for run in server.client.list(**filters).runs}


def write(folder, steps, value=1.0):
    with SummaryWriter(folder) as writer:
        for step in steps:
            writer.add_scalar("loss", value, step, walltime=THEN + step)


@sqlite_only
def test_a_purge_withdraws_later_steps_even_with_no_new_point(server, tmp_path):
    write(tmp_path / "logs/a", range(10))
    SummaryWriter(tmp_path / "logs/a", purge_step=4, filename_suffix="~").close()
    imported(tmp_path / "logs")
    assert series(server, by_name(server)["a"].id)["step"] == [0, 1, 2, 3]


def test_event_files_keep_their_steps_times_params_and_names(server, tmp_path):
    with server.database.write() as session:
        # It is never sent to, so an alert would stay and be counted.
        session.add(Destination(label="all", url="", events=["finished"], busy_until=1e11))
    with SummaryWriter(tmp_path / "logs/mes essais/[1]") as writer:
        for step in range(20):
            writer.add_scalar("train/loss", step / 2, 10 * step, walltime=THEN + 60 * step)
        writer.add_scalar("exact", 0.1, new_style=True, double_precision=True)
        writer.add_scalar("x" * 300, math.nan)
        writer.add_histogram("weights", torch.ones(3))
        writer.add_text("config", "words")
        writer.add_hparams({"lr": 0.01, "width": 64, "net": "small", "amp": True}, {"best": 2})
    SummaryWriter(tmp_path / "logs/never began").close()
    said = imported(tmp_path / "logs")
    assert "Added 23 points to 2 of 2 runs." in said
    for kind in ("histogram summary", "text summary", "folder with no scalars or hparams"):
        assert f"Left out: {kind} (1)" in said

    run = by_name(server, project="logs")["mes essais/[1]"]
    assert (run.state, run.created_at.timestamp()) == ("succeeded", THEN)
    assert run.params == {"amp": True, "lr": 0.01, "net": "small", "width": 64}
    assert series(server, run.id, "train/loss") == {
        "step": [10 * step for step in range(20)],
        "time": [THEN + 60 * step for step in range(20)],
        "value": [step / 2 for step in range(20)],
    }
    assert series(server, run.id, "exact")["value"] == [0.1]
    assert [child.values for child in server.client.list(parent=run.id).runs] == [{"best": 2}]
    with server.database.read() as session:
        assert session.query(Alert).count() == 0


def test_a_live_folder_is_followed_past_a_cut_off_record_a_move_and_a_resume(server, tmp_path):
    write(tmp_path / "logs/a", range(20))
    [file] = (tmp_path / "logs/a").iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    assert "is cut off" in (said := imported(tmp_path / "logs"))
    assert "Added 19 points" in said
    file.write_bytes(whole)
    assert imported(tmp_path / "logs") == "Added 1 point to 1 of 1 run.\n"
    moved = shutil.move(tmp_path / "logs", tmp_path / "moved")
    assert imported(moved / "a") == "Added 0 points to 0 of 1 run.\n"

    with SummaryWriter(moved / "a") as writer:
        for step in (18, 19, 20):
            writer.add_scalar("loss", 2, step, walltime=THEN + 1000 + step)
    imported(moved)
    [run] = server.client.list().runs
    assert series(server, run.id)["value"] == [1] * 18 + [2] * 3
    assert run.ended_at.timestamp() == THEN + 1020

    server.client.delete(run.id)
    assert "Left out: deleted run (1)" in imported(moved)
    assert "Added 0 points" in imported(moved, "--project", moved.name)
    assert "Added 23 points" in imported(moved, "--project", "again")


@sqlite_only
def test_an_import_that_was_cut_short_or_repeated_a_request_adds_each_point_once(server, tmp_path):
    write(tmp_path, range(30))
    request, posts = sending.Transport.request, []

    def unreliable(self, method, *rest, **options):
        if method == "POST":
            posts.append(request(self, method, *rest, **options))
            if len(posts) == 2:
                raise KeyboardInterrupt
        return request(self, method, *rest, **options)

    with patch.object(sending.Transport, "request", unreliable):
        imported(tmp_path, status=130)
    assert "Added 16 points" in imported(tmp_path)
    [run] = server.client.list().runs
    assert series(server, run.id)["step"] == list(range(30))

    with patch.object(sending.Import, "bookmarks", return_value={}):  # as if they ran side by side
        assert "Another import of it is under way" in imported(tmp_path, status=1)


@sqlite_only
@pytest.mark.parametrize("store", ["mlruns", "mlflow.db"])
def test_mlflows_stores_import_once(server, mlflow, tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / store
    source = MlflowClient(f"sqlite:///{path}" if path.suffix else path.as_uri())
    experiment = source.create_experiment("old", str(tmp_path / "artifacts"))
    outer = source.create_run(experiment, 1000 * THEN, {"team": "vision"}, "outer").info.run_id
    inner = source.create_run(experiment, None, {"mlflow.parentRunId": outer}, "inner").info.run_id
    source.log_batch(outer, [Metric("loss", n / 3, 1000 * (THEN + n), n) for n in range(10)])
    source.log_param(outer, "lr", 0.01)
    source.log_text(outer, "hello", "notes/é.txt")
    source.log_metric(inner, "loss", math.nan)
    assert "--files brings them.\nAdded 11 points to 2 of 2 runs." in imported(path)
    runs = by_name(server, project="old")
    assert (runs["outer"].id, runs["outer"].state) == (outer, "lost")
    assert (runs["outer"].params, runs["outer"].tags) == ({"lr": 0.01}, ["team=vision"])
    assert (runs["inner"].parent, runs["inner"].state) == (outer, "running")
    assert "Added 0 points to 0 of 2 runs" in imported(path)

    source.log_metric(outer, "loss", 7, 1000 * THEN - 1, 10)  # first in time, and last to come
    source.set_terminated(outer, "FAILED", 1000 * (THEN + 60))
    assert "Added 1 point and 1 file to 1 of 2" in imported(path, "--files", "--experiment", "old")
    assert "Added 0 points and 0 files to 0 of 2" in imported(path, "--files")
    run = server.client.get(outer)
    assert run.state == "failed"
    assert (run.created_at.timestamp(), run.ended_at.timestamp()) == (THEN, THEN + 60)
    assert series(server, outer)["value"] == [*(n / 3 for n in range(10)), 7]
    assert server.client.download(outer, "notes/é.txt", tmp_path).read_text() == "hello"

    with mlflow.start_run(run_id=inner):  # its script now reports here
        mlflow.log_metric("loss", 1, step=1)
    assert server.state(inner) == "succeeded"


@sqlite_only
def test_a_server_that_speaks_mlflow_is_a_source_too(server, mlflow):
    with mlflow.start_run(run_name="there"):
        mlflow.log_metric("loss", 2)
    assert "that was not imported" in imported(server.url, status=1)
    imported(server.url, "--project", "copy", "--experiment", "Default")
    assert by_name(server, project="copy")["there"].values == {"loss": 2}
    os.environ["MLFLOW_TRACKING_TOKEN"] = TOKEN[::-1]
    with pytest.raises(ProbeError, match=r"MLflow cannot read .* MLFLOW_TRACKING_TOKEN"):
        imported(server.url)


@sqlite_only
def test_a_wrong_source_is_named_and_left_as_it_was(server, tmp_path):
    (tmp_path / "other.db").touch()
    for source, words in (
        (tmp_path, "holds no TensorBoard event files"),
        (tmp_path / "other.db", "cannot be read as MLflow's database"),
        ("postgresql://me:hunter2@nowhere.invalid/db", r"me:\[masked\]@.* cannot be read directly"),
        (f"sqlite:///{tmp_path}/mlflow.db", "There is no"),
    ):
        with pytest.raises(ProbeError, match=words):
            imported(source)
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("other.db", 0)]


@sqlite_only
def test_log_takes_a_time(server, caplog):
    with track(exit_seconds=60, console=False) as run:
        for at in (THEN, datetime.fromtimestamp(THEN + 1, UTC), 1000 * THEN):
            run.log({"loss": 1}, time=at)
    first, second, third = series(server, run.id)["time"]
    assert (first, second) == (THEN, THEN + 1)
    assert third == pytest.approx(time.time(), abs=600)
    assert "seconds since 1970" in caplog.text
