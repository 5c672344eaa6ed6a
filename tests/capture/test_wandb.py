"""The same calls give the same run with the real wandb, with the stand-in, and with no wandb."""

import copy
import importlib
import json
import os
import pickle
import pty
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import free_port, need
from tests.support.api import sqlite_only
from tests.support.capture import Captured
from trainprobe import OptionError
from trainprobe.hook.capture.wandb import values
from trainprobe.reporting.events import Finding
from trainprobe_client.importing.wandb_log import records
from trainprobe_common.schemas import Config

CALLS = """
import argparse, pathlib
run = wandb.init(project="demo", group="g", tags=["t"], config={"lr": 0.1})
wandb.config.update(argparse.Namespace(depth=3))
wandb.config.width = wandb.config.depth * 2
wandb.define_metric("val/*", step_metric="epoch")
wandb.log({"loss": 5})
wandb.log({"loss": 9, "flag": True}, commit=False)
wandb.log({"loss": 4, "nested": {"a": 1.5}})
wandb.log({"loss": 9}, step=5)
wandb.log({"loss": 3, "epoch": 1}, step=5)
wandb.log({"loss": 9}, step=4)
wandb.log({"val/loss": 2.5})
wandb.log({"loss": 2}, step=8, commit=True)
wandb.log({"loss": 9}, step=8)
table = wandb.Table(columns=["word"])
table.add_data("cat")
run.log({"table": table, "w": wandb.Histogram(np_histogram=([1, 2], [0, 1, 2])), "note": "hi"})
run.log({"loss": 1}, step=20)
run.summary["best"] = 0.5
for name in ("early.txt", "model.pt"):
    pathlib.Path(name).write_text("first")
wandb.save("*.txt")
pathlib.Path("early.txt").write_text("second!")
artifact = wandb.Artifact("model", type="model")
artifact.add_file("model.pt")
with artifact.new_file("card.md") as file:
    file.write("card")
run.log_artifact(artifact)
wandb.alert("Done", "at last")
wandb.finish()
"""
SERIES = {
    "loss": [(0, 5), (1, 4), (5, 3), (8, 2), (20, 1)],
    "flag": [(1, 1)],
    "nested.a": [(1, 1.5)],
    "epoch": [(5, 1)],
    "val/loss": [(5, 2.5)],
}
SUMMARY = {"summary/best": [(9, 0.5)]}
PARAMS = {"lr": 0.1, "depth": 3, "width": 6}
FILES = {
    "early.txt": b"second!",
    "model.pt": b"first",
    "artifacts/model/card.md": b"card",
    "logged/note.txt": b"hi",
    "logged/table.table.json": b'{"columns": ["word"], "rows": [["cat"]]}',
}


@pytest.fixture(autouse=True)
def signed_out(tmp_path, monkeypatch):
    """Leave the real client with no API key, and point it at an unused local port."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wandb(server):
    stand_in = importlib.import_module("trainprobe_client.wandb")
    yield stand_in
    stand_in.finish()


def stored_by_wandb(folder):
    """Return the numbers in an offline run's history."""
    from wandb.proto.wandb_internal_pb2 import Record

    [file], series = folder.glob("wandb/offline-run-*/*.wandb"), defaultdict(list)
    for content, _ in records(file):
        history = Record.FromString(content).history
        for item in history.item:
            name, value = item.key or ".".join(item.nested_key), json.loads(item.value_json)
            if isinstance(value, int | float) and not name.startswith(("_", "table.", "w.")):
                series[name].append((history.step.num, value))
    return series


def assert_everything_captured(captured):
    assert captured.series == SERIES | SUMMARY and captured.params == PARAMS
    assert {path: versions[-1][1] for path, versions in captured.files.items()} == FILES
    assert [(each.key, each.step, each.counts) for each in captured.histograms] == [
        ("w", 9, [1, 2])
    ]
    assert [each.message for each in captured.of(Finding)] == ["Done: at last"]
    assert {"x_axes": {"val/*": "epoch"}} in [each.environment for each in captured.of(Config)]


def test_the_real_client_stores_what_is_captured_and_asks_for_no_key(tmp_path):
    need(find_spec("wandb"), "needs wandb")
    source = "import os, wandb\nassert os.isatty(0)\nos.dup2(0, 2)\nassert not wandb.login()"
    keyboard, terminal = pty.openpty()
    captured = Captured(tmp_path, source + CALLS, stdin=terminal, TERM="xterm", WANDB_SILENT="true")
    os.close(keyboard)
    os.close(terminal)
    assert_everything_captured(captured)
    assert stored_by_wandb(tmp_path) == SERIES


@pytest.mark.full
def test_the_real_clients_media_are_captured_also_when_it_is_disabled(tmp_path):
    need(find_spec("wandb"), "needs wandb")
    source = """import numpy, wandb
image = wandb.Image(numpy.zeros((2, 2, 3), "uint8"), caption="dark")
wandb.init(mode="disabled", config={"lr": 1})
wandb.log({"loss": 1, "all": {"images": [image, image]}, "page": wandb.Html("<b>", inject=False)})
wandb.summary["best"] = 2
"""
    captured = Captured(tmp_path, source)
    assert captured.series == {"loss": [(0, 1)], "summary/best": [(0, 2)]}
    assert captured.params == {"lr": 1} and captured.files["logged/page.txt"] == [(0, b"<b>")]
    assert [versions[0][1][1:4] for versions in captured.files.values()][:2] == [b"PNG"] * 2


def test_a_script_runs_where_wandb_is_not_installed(tmp_path):
    (tmp_path / "wandb").mkdir()  # of earlier runs
    source = "import sitecustomize, wandb\nfrom wandb.sdk.wandb_run import Run\n"
    source += "from importlib.metadata import version\nassert version('wandb') == wandb.__version__"
    assert_everything_captured(Captured(tmp_path, source + CALLS, python=["-S"]))


def test_a_second_run_gets_names_of_its_own_and_an_open_step_is_kept(tmp_path):
    source = """import sitecustomize, wandb
for fold in range(2):
    wandb.init(reinit=True).log({"loss": 1}, step=0)
"""
    series = Captured(tmp_path, source, python=["-S"]).series
    assert series == {"loss": [(0, 1)], "wandb2/loss": [(0, 1)]}


@sqlite_only
def test_the_stand_in_makes_a_tracked_run(server, wandb, tmp_path):
    exec(CALLS, scope := {"wandb": wandb})
    run = server.client.get(scope["run"].id)
    report, folder = server.client.report(run.id), server.client.download(run.id, to="copy")

    points = {k: list(zip(v["step"], v["value"], strict=True)) for k, v in report.series.items()}
    assert points == SERIES | SUMMARY and run.params == PARAMS
    assert (run.state, run.project, run.group, run.tags) == ("succeeded", "demo", "g", ["t"])
    assert {
        file.path: (folder / file.path).read_bytes() for file in server.client.files(run.id)
    } == FILES
    assert run.environment["x_axes"] == {"val/*": "epoch"} and run.environment["host"]
    assert [finding.message for finding in report.findings] == ["Done: at last"]


@sqlite_only
def test_a_secret_added_to_the_config_later_is_masked_in_the_output(server, wandb):
    with wandb.init() as run:
        run.config.update({"api_key": "added-after-init"})
        print("using added-after-init")
    assert set(server.client.logs(run.id).splitlines()) == {
        "using [masked]",
        f"trainprobe: {run.url}",
    }


@sqlite_only
def test_a_run_is_resumed_by_its_project_and_id(server, wandb):
    with pytest.raises(OptionError, match="no run `a-1` to resume"):
        wandb.init(project="p", id="a-1", resume="must")
    with pytest.raises(OSError), wandb.init(project="p", id="a-1", resume="allow") as first:
        first.config.lr = 0.1
        first.log({"loss": 2}, step=6)
        raise OSError
    second = wandb.init(project="p", id="a-1", resume="must")
    assert (first.resumed, second.resumed, second.step, second.config.lr) == (False, True, 7, 0.1)
    second.log({"loss": 1})
    wandb.finish(exit_code=3)

    [run] = server.client.list().runs
    report = server.client.report(run.id)
    assert (run.state, report.series["loss"]["step"], report.findings) == ("failed", [6, 7], [])


@sqlite_only
def test_watch_bins_gradients_and_what_is_unsupported_warns_once(server, wandb, caplog):
    import torch

    run, model = wandb.init(config={"a": {"b": 1}}), torch.nn.Linear(3, 1, bias=False)
    wandb.watch(model, log="all", log_freq=2)
    for _ in range(4):
        (loss := model(torch.ones(3)).sum()).backward()
        wandb.log({"loss": loss, "roc": wandb.plot.roc_curve([0], [1]), "grid": torch.ones(9)})
        run.log_code(".")
    checkpoint = pickle.dumps([model, wandb.config])
    assert b"trainprobe" not in checkpoint and copy.deepcopy(wandb.config).a == {"b": 1}
    Path(run.dir, "notes.txt").write_text("kept")
    wandb.finish()

    media = server.client.media(run.id)
    assert media.histograms == {"gradients/weight": 2, "parameters/weight": 2, "grid": 4}
    last = server.client.histograms(run.id, "gradients/weight")[-1]
    assert (last.step, sum(last.counts), last.edges[0]) == (3, 3, 0.5)
    assert caplog.text.count("is not supported") == 2 and "`wandb.plot.roc_curve`" in caplog.text
    assert [Path(file.path).name for file in server.client.files(run.id)] == ["notes.txt"]


def test_a_table_is_logged_without_a_warning(monkeypatch):
    monkeypatch.setattr(values, "unsupported", lambda *name: pytest.fail(f"warned of {name}"))
    [table] = values.snapshot({"t": values.Table(columns=["a"], data=[[1]])})["t"]
    assert json.loads(table.encode())["columns"] == ["a"]
