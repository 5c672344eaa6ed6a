"""`trainprobe import`, tested on logs that the real libraries wrote."""

import math
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from importlib.util import find_spec
from unittest.mock import patch

import pytest
import torch
from mlflow import MlflowClient
from mlflow.entities import Metric
from torch.utils.tensorboard import SummaryWriter
from typer.testing import CliRunner

from tests.support import need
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
def small_batches_and_isolated_environment(monkeypatch):
    monkeypatch.setattr(sending, "_POINTS_PER_BATCH", 7)
    with patch.dict(os.environ, MLFLOW_ALLOW_FILE_STORE="true"):
        yield


def run_import(*arguments, status=0):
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
    run_import(tmp_path / "logs")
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
        writer.add_pr_curve("pr", torch.ones(3), torch.ones(3))
        writer.add_hparams({"lr": 0.01, "width": 64, "net": "small", "amp": True}, {"best": 2})
    SummaryWriter(tmp_path / "logs/never began").close()
    output = run_import(tmp_path / "logs")
    assert "Added 23 points and 2 media items to 1 of 1 run." in output
    for kind in ("pr_curves summary", "folder with no summaries"):
        assert f"Left out: {kind} (1)" in output

    run = by_name(server, project="logs")["mes essais/[1]"]
    assert (run.state, run.created_at.timestamp()) == ("succeeded", THEN)
    assert run.params == {"amp": True, "lr": 0.01, "net": "small", "width": 64}
    assert series(server, run.id, "train/loss") == {
        "step": [10 * step for step in range(20)],
        "time": [THEN + 60 * step for step in range(20)],
        "value": [step / 2 for step in range(20)],
    }
    assert series(server, run.id, "exact")["value"] == [0.1]
    assert series(server, run.id, "best")["value"] == [2]
    with server.database.read() as session:
        assert session.query(Alert).count() == 0


def test_a_live_folder_is_followed_past_a_cut_off_record_a_move_and_a_resume(server, tmp_path):
    write(tmp_path / "logs/a", range(20))
    [file] = (tmp_path / "logs/a").iterdir()
    content = file.read_bytes()
    file.write_bytes(content[:-9])
    assert "is cut off" in (output := run_import(tmp_path / "logs"))
    assert "Added 19 points" in output
    file.write_bytes(content)
    assert run_import(tmp_path / "logs") == "Added 1 point to 1 of 1 run.\n"
    moved = shutil.move(tmp_path / "logs", tmp_path / "moved")
    assert run_import(moved / "a") == "Added 0 points to 0 of 1 run.\n"

    with SummaryWriter(moved / "a") as writer:
        for step in (18, 19, 20):
            writer.add_scalar("loss", 2, step, walltime=THEN + 1000 + step)
    run_import(moved)
    [run] = server.client.list().runs
    assert series(server, run.id)["value"] == [1] * 18 + [2] * 3
    assert run.ended_at.timestamp() == THEN + 1020

    assert "Added 0 points to 0 of 1 run" in run_import(moved, "--project", "another")
    server.client.delete(run.id)
    assert "deleted here, which --deleted brings back (1)" in run_import(
        moved, "--project", "again"
    )
    assert "Added 23 points" in run_import(moved, "--deleted")
    assert "Added 0 points to 0 of 1 run" in run_import(moved, "--deleted")


@sqlite_only
def test_a_run_that_was_imported_under_its_projects_id_is_found_and_gains_its_media(
    server, tmp_path
):
    with SummaryWriter(tmp_path / "a") as writer:
        writer.add_scalar("loss", 1)
        writer.add_text("note", "words")
    [file] = (tmp_path / "a").iterdir()
    batch = {
        "part": sending.digest(file.name),
        "before": {},
        "after": {"bytes": file.stat().st_size},
    }
    batch |= {"labels": {}, "began_at": THEN, "active_at": THEN, "state": "succeeded"}
    run_id = sending.digest("mine", "a", file.name)
    assert server.http.post(f"/imports/{run_id}", json=batch).is_success
    assert "Added 0 points and 1 media item" in run_import(tmp_path, "--project", "mine")
    assert [run.id for run in server.client.list().runs] == [run_id]


@sqlite_only
def test_all_that_one_writer_logged_is_one_run(server, tmp_path):
    with SummaryWriter(tmp_path / "exp") as writer:
        for step in range(3):
            writer.add_scalar("acc", step, step)
            writer.add_scalars("a/loss", {"train": 1, "val/x": 2}, step)
            writer.add_image("sample", torch.full((3, 2, 2), step / 2), step)
            writer.add_histogram("weights", torch.tensor([1.0, 2, 2, 4]), step)
        writer.add_audio("voice", torch.zeros(1, 8), 0)
        writer.add_hparams({"lr": 0.1}, {"acc": 9}, run_name="final")
    write(tmp_path / "exp/another", range(2))
    with SummaryWriter(tmp_path / "sweep") as writer:
        for width in (1, 2):
            writer.add_hparams({"width": width}, {"acc": width}, run_name=f"w{width}")
    run_import(tmp_path)
    assert run_import(tmp_path) == "Added 0 points to 0 of 5 runs.\n"
    runs = by_name(server)
    run = runs["exp"]
    values = {name: c["value"] for name, c in server.client.report(run.id).series.items()}
    assert values == {
        "acc": [0, 1, 2],
        "a/loss/train": [1] * 3,
        "a/loss/val/x": [2] * 3,
        "hparams/acc": [9],
    }
    assert (run.params, runs["exp/another"].parent) == ({"lr": 0.1}, None)
    assert runs["sweep/w2"].parent == runs["sweep"].id
    media = server.http.get(f"/runs/{run.id}/media").json()
    assert [each["step"] for each in media["files"]["sample"]] == [0, 1, 2]
    assert media["files"]["voice"][0]["path"].endswith(".wav")
    histogram = server.http.get(f"/runs/{run.id}/histograms", params={"key": "weights"}).json()[-1]
    assert (sum(histogram["counts"]), histogram["edges"][0], histogram["edges"][-1]) == (4, 1, 4)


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
        run_import(tmp_path, status=130)
    assert "Added 16 points" in run_import(tmp_path)
    [run] = server.client.list().runs
    assert series(server, run.id)["step"] == list(range(30))

    with patch.object(sending.Import, "bookmarks", return_value={}):  # as if they ran side by side
        assert "Another import of it is under way" in run_import(tmp_path, status=1)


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
    assert "--files brings them.\nAdded 11 points to 2 of 2 runs." in run_import(path)
    runs = by_name(server, project="old")
    assert (runs["outer"].id, runs["outer"].state) == (outer, "lost")
    assert (runs["outer"].params, runs["outer"].tags) == ({"lr": 0.01}, ["team=vision"])
    assert (runs["inner"].parent, runs["inner"].state) == (outer, "running")
    assert "Added 0 points to 0 of 2 runs" in run_import(path)

    source.log_metric(outer, "loss", 7, 1000 * THEN - 1, 10)  # first in time, and last to come
    source.set_terminated(outer, "FAILED", 1000 * (THEN + 60))
    assert "Added 1 point and 1 file to 1 of 2" in run_import(
        path, "--files", "--experiment", "old"
    )
    assert "Added 0 points and 0 files to 0 of 2" in run_import(path, "--files")
    run = server.client.get(outer)
    assert run.state == "failed"
    assert (run.created_at.timestamp(), run.ended_at.timestamp()) == (THEN, THEN + 60)
    assert series(server, outer)["value"] == [*(n / 3 for n in range(10)), 7]
    assert server.client.download(outer, "notes/é.txt", tmp_path).read_text() == "hello"

    with mlflow.start_run(run_id=inner):  # its script now reports here
        mlflow.log_metric("loss", 1, step=1)
    assert server.state(inner) == "succeeded"


@sqlite_only
@pytest.mark.parametrize("store", ["mlruns", pytest.param("mlflow.db", marks=pytest.mark.full)])
def test_a_store_that_was_moved_brings_its_artifacts_and_models(server, mlflow, tmp_path, store):
    (before := tmp_path / "before").mkdir()
    path = before / store
    source = MlflowClient(f"sqlite:///{path}" if path.suffix else path.as_uri())
    experiment = source.create_experiment("old", (before / "mlartifacts/7").as_uri())
    run_id = source.create_run(experiment, run_name="run").info.run_id
    source.log_metric(run_id, "loss", 1, step=5)
    source.log_metric(run_id, "loss", 2, 10**13)
    source.log_text(run_id, "hello", "note.txt")
    model_id = source.create_logged_model(experiment, "net", run_id).model_id
    source.log_model_artifact(model_id, __file__)
    run_import(path := before.rename(tmp_path / "after") / store, "--project", "p")
    run_import(path, "--files")
    for address in (f"runs:/{run_id}/net", f"models:/{model_id}"):
        [listed] = mlflow.artifacts.list_artifacts(address)
        assert listed.path.endswith("test_import.py")
    [note] = tmp_path.rglob("after/**/note.txt")
    note.write_text("later")  # of the same size, as a checkpoint is
    assert "Added 0 points and 1 file to 1 of 1" in run_import(path, "--files")
    assert server.client.download(run_id, "note.txt", tmp_path).read_text() == "later"
    names = [file.path for file in server.client.files(run_id)]
    assert names == [f"models/net/{model_id}/test_import.py", "note.txt"]
    assert server.client.list(columns=["last.loss"]).runs[0].cells == {"last.loss": 1}


@sqlite_only
def test_only_the_damaged_parts_of_mlruns_are_skipped(server, tmp_path):
    source = MlflowClient((tmp_path / "mlruns").as_uri())
    folders = {}
    for name in ("through git", "cut line", "empty metric", "empty meta", "deleted"):
        run_id = source.create_run("0", run_name=name).info.run_id
        source.log_batch(run_id, [Metric("loss", 3 - n, 1000 * THEN, n) for n in range(3)])
        source.log_metric(run_id, "val/acc", 1)
        folders[name] = tmp_path / "mlruns/0" / run_id
    source.delete_run(run_id)
    for empty in ("params", "artifacts"):
        (folders["through git"] / empty).rmdir()
    with (folders["cut line"] / "metrics/loss").open("a") as file:
        file.write("1700000000000 0.12")
    (folders["empty metric"] / "metrics/val/acc").write_text("")
    (folders["empty meta"] / "meta.yaml").write_text("")
    (tmp_path / "mlruns/0/models/m-1").mkdir(parents=True)
    output = " ".join(run_import(tmp_path / "mlruns", "--files").split())
    assert "The model m-1 is left out" in output
    assert (
        "cut line: `loss` has lines that are cut off" in output and "meta.yaml is damaged" in output
    )
    found = {name: series(server, run.id)["value"] for name, run in by_name(server).items()}
    assert found == {name: [3, 2, 1] for name in folders if name != "deleted"}
    with pytest.raises(ProbeError, match=r"name .*mlruns"):
        run_import(tmp_path)
    write(tmp_path / "logs", [0])
    assert "mlruns was not read" in " ".join(run_import(tmp_path).split())


LOGS_TO_WANDB = """
import sys, numpy, wandb
labels = {"project": "demo", "name": "one", "group": "g", "tags": ["a"], "notes": "why"}
run = wandb.init(config={"net": {"width": 8}}, **labels)
run.config.update({"api_key": "sk-not-a-real-one"})
run.define_metric("val*", step_metric="loss")
for step in range(10):
    text = "xy"[step // 7] * 10_000
    run.log({"loss": step, "val": {"acc": float("nan")}, "long": text}, step=10 * step)
run.log({"page": wandb.Html("<b>", inject=False), "cloud": wandb.Object3D(numpy.eye(3))}, step=90)
image = wandb.Image(numpy.zeros((4, 4, 3), "uint8"), caption="black")
table = wandb.Table(columns=["a"], data=[[1]])
run.log({"image": image, "table": table, "bins": wandb.Histogram([1, 2, 3], num_bins=2)})
run.summary.update({"best": 0.5, "loss": 0})
for content in "earlier", "weights":
    open("model.txt", "w").write(content)
    run.log_model("model.txt", "net")
run.save("model.txt")
print("the data ran out", file=sys.stderr)
run.finish(3)
"""


@pytest.mark.full
@sqlite_only
def test_wandbs_offline_folders_import_once(server, tmp_path):
    need(find_spec("wandb"), "needs wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", LOGS_TO_WANDB], cwd=tmp_path, env=os.environ | offline, check=True
    )
    [log] = tmp_path.glob("wandb/offline-*/*.wandb")
    content = log.read_bytes()
    log.write_bytes(content[: len(content) // 2])
    assert "is cut off" in " ".join(run_import(tmp_path / "wandb").split())
    assert by_name(server)["one"].state in ("running", "lost")
    log.write_bytes(content)
    run_import(tmp_path, "--files", "--project", "another")
    assert "Added 0 points and 0 files to 0 of 1 run" in run_import(log.parent, "--files")
    [run] = server.client.list().runs
    assert (run.project, run.group, run.tags, run.note) == ("demo", "g", ["a"], "why")
    assert (run.state, run.params) == ("failed", {"net": {"width": 8}, "api_key": "[masked]"})
    assert series(server, run.id)["step"] == list(range(0, 100, 10))
    summary = [n for n in server.client.report(run.id).series if n.startswith("summary/")]
    values = {name: series(server, run.id, name)["value"] for name in summary}
    assert values == {"summary/best": [0.5], "summary/loss": [0]}
    assert run.environment["x_axes"] == {"val*": "loss"}
    assert run.failure.traceback.endswith("the data ran out")
    assert len(series(server, run.id, "val.acc")["value"]) == 10
    media = server.http.get(f"/runs/{run.id}/media").json()
    assert (media["files"]["image"][0]["caption"], media["histograms"]) == ("black", {"bins": 1})
    assert media["files"]["table"][0]["step"] == 90
    logged = server.client.media(run.id).files
    texts = [(each.step, server.client.read_media(run.id, each)[:1]) for each in logged["long"]]
    assert texts == [(0, b"x"), (70, b"y")]
    assert server.client.read_media(run.id, logged["page"][0]) == b"<b>"
    assert any("object3D" in file.path for file in server.client.files(run.id))
    for name in "model.txt", "artifacts/net/model.txt":
        assert server.client.download(run.id, name, tmp_path / "back").read_text() == "weights"


@sqlite_only
def test_a_file_that_a_live_run_rewrote_on_an_mlflow_server_is_imported_again(server, mlflow):
    with mlflow.start_run(run_name="there"):
        for content in ("first", "later"):
            mlflow.log_text(content, "best.txt")
            run_import(server.url, "--project", "copy", "--experiment", "Default", "--files")
    copy = by_name(server, project="copy")["there"]
    assert server.client.download(copy.id, "best.txt", "copy.txt").read_text() == "later"


@sqlite_only
def test_runs_import_from_an_mlflow_server(server, mlflow):
    with mlflow.start_run(run_name="there"):
        mlflow.log_metric("loss", 2)
    assert "that was not imported" in run_import(server.url, status=1)
    run_import(server.url, "--project", "copy", "--experiment", "Default")
    assert by_name(server, project="copy")["there"].values == {"loss": 2}
    os.environ["MLFLOW_TRACKING_TOKEN"] = TOKEN[::-1]
    with pytest.raises(ProbeError, match=r"MLflow cannot read .* MLFLOW_TRACKING_TOKEN"):
        run_import(server.url)


@sqlite_only
def test_a_wrong_source_raises_an_error_and_is_not_modified(server, tmp_path):
    (tmp_path / "other.db").touch()
    for source, words in (
        (tmp_path, "holds no TensorBoard event files"),
        (tmp_path / "other.db", "cannot be read as MLflow's database"),
        ("postgresql://me:hunter2@nowhere.invalid/db", r"me:\[masked\]@.* cannot be read directly"),
        (f"sqlite:///{tmp_path}/mlflow.db", "There is no"),
    ):
        with pytest.raises(ProbeError, match=words):
            run_import(source)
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
