import argparse
import csv
import math
import signal
import subprocess
import sys
import time

import pytest
import torch

from tests.support import eventually, fake_nvml
from tests.support.api import sqlite_only
from tests.support.service import TOKEN, clean_environment, trainprobe
from tests.support.toys import toy
from trainprobe.home import data_folder
from trainprobe_client import ClientError, track


@pytest.fixture
def api(make_api, monkeypatch):
    api = make_api(lease_seconds=2)
    monkeypatch.setenv("TRAINPROBE_URL", api.url)
    monkeypatch.setenv("TRAINPROBE_TOKEN", TOKEN)
    return api


def series(api, run_id, name="loss"):
    return api.client.report(run_id).series.get(name, {"step": []})


def script(api, body, *arguments, **variables):
    # A shell's background jobs start with SIGINT ignored.
    source = "import signal, time; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    source += f"from trainprobe_client import track\nrun = track()\n{body}"
    environment = clean_environment(url=api.url, token=TOKEN, home=data_folder()) | variables
    command = [sys.executable, "-u", "-c", source, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_any_number_under_any_name_arrives(api, caplog):
    config = argparse.Namespace(lr=1e-3, path=data_folder(), limit=math.inf, hf_token="hush")
    total = torch.zeros((), requires_grad=True) + 0
    with track("<b>", project="p", config=config, recipe="abcdef1234", tags=["t"]) as run:
        for _ in range(3):
            run.log({"train/loss é": total.add_(1), "nan": math.nan, "x" * 300: 1, "bad": "text"})
    stored, report = api.client.get(run.id), api.client.report(run.id)

    assert report.series["train/loss é"]["value"] == [1, 2, 3] and len(report.charts) == 3
    assert report.series["nan"]["step"] == [0, 1, 2] and math.isnan(
        report.series["nan"]["value"][0]
    )
    assert (stored.state, stored.recipe, stored.values["train/loss é"]) == (
        "succeeded",
        "abcdef1234",
        3,
    )
    assert stored.params == {
        "lr": 1e-3,
        "path": str(data_folder()),
        "limit": "inf",
        "hf_token": "[masked]",
    }
    assert stored.environment["torch"] == torch.__version__ and stored.environment["host"]
    assert caplog.text.count("`bad` is left out") == 1 and not any(
        (data_folder() / "spool").iterdir()
    )
    with pytest.raises(ClientError, match="has finished"):
        run.log({"late": 1})


@sqlite_only
@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ValueError("no"), "failed"),
        (KeyboardInterrupt(), "cancelled"),
        (SystemExit(0), "succeeded"),
        (type("Terminated", (SystemExit,), {})(), "cancelled"),
    ],
)
def test_the_state_is_true(api, error, state):
    with pytest.raises(type(error)), track() as run:
        raise error
    stored = api.client.get(run.id)
    assert stored.state == state and (
        state != "failed" or "raise error" in stored.failure.traceback
    )


def test_a_resumed_run_draws_the_later_segment_and_exports_both(api, tmp_path):
    with pytest.raises(OSError), track() as first:
        for step in range(10):
            first.log({"loss": 1}, step=step)
        raise OSError
    with track(resume=first.id) as second:
        for step in range(6, 12):
            second.log({"loss": 2}, step=step)

    assert series(api, first.id)["value"] == [1] * 6 + [2] * 6
    assert (api.state(first.id), api.client.get(first.id).failure) == ("succeeded", None)
    api.client.export(first.id, tmp_path / "run.csv")
    lines = csv.DictReader((tmp_path / "run.csv").read_text().splitlines())
    assert [line["segment"] for line in lines] == ["1"] * 10 + ["2"] * 6


@sqlite_only
def test_every_point_arrives_once_across_ten_seconds_without_a_server(team):
    with track(url=team.url, token=TOKEN, exit_seconds=60) as run:
        run.log({"loss": 0})
        eventually(lambda: team.client.list().total)
        for step in range(1, 1200):
            run.log({"loss": step})
            time.sleep(0.01)
            if step == 50:
                team.server.stop(signal.SIGKILL)
            elif step == 1050:
                team.start_server()
    assert series(team, run.id)["value"] == list(range(1200))


def test_a_frozen_process_is_lost_until_it_speaks_again(api):
    process = script(api, "print(run.id)\nwhile True: run.log({'loss': 1}); time.sleep(0.05)")
    try:
        run_id = process.stdout.readline().strip()
        eventually(lambda: api.client.list().total)
        for sent, state in (
            (signal.SIGSTOP, "lost"),
            (signal.SIGCONT, "running"),
            (signal.SIGINT, "cancelled"),
        ):
            process.send_signal(sent)
            eventually(lambda state=state: api.state(run_id) == state)
    finally:
        process.kill()
        process.communicate()


@sqlite_only
def test_sync_sends_what_dead_processes_left(api, tmp_path):
    api.stop()
    body = "for _ in range(500): run.log({'loss': 1})\ntime.sleep(3)\nprint(run.id)\n"
    nvml = fake_nvml.install(tmp_path / "nvml", (3, 70))
    killed = script(api, body + "time.sleep(100)", "--api-key", "hush", **nvml)
    crashed = script(api, body + "raise OSError('gone')")
    killed_id, crashed_id = killed.stdout.readline().strip(), crashed.communicate()[0].strip()
    killed.kill()
    killed.communicate()
    api.start()

    assert trainprobe("sync").stdout.count("sent.") == 2
    assert (api.state(killed_id), api.state(crashed_id)) == ("lost", "failed")
    assert series(api, killed_id)["step"] == series(api, crashed_id)["step"] == list(range(500))
    assert series(api, killed_id, "system/gpu0 use (%)")["value"] == [70]
    assert api.client.get(killed_id).environment["command"].endswith("--api-key [masked]")
    assert "Nothing is waiting" in trainprobe("sync").stdout


@sqlite_only
def test_only_rank_0_reports(api, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with track() as run:
        run.log({"loss": 1})
    assert api.client.list().total == 0


@sqlite_only
def test_watch_adds_each_layers_statistics(api):
    model, optimizer, loss, train = toy().values()
    with track() as run:
        run.watch(model, optimizer, every=2)
        for x, y in train[:10]:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
    report = api.client.report(run.id)
    assert report.charts and all(
        t.series in report.series for c in report.charts.values() for t in c.traces
    )
    assert not optimizer._optimizer_step_post_hooks


@sqlite_only
def test_the_lightning_callback(api, tmp_path):
    import lightning

    from trainprobe_client.lightning import TrackingCallback

    class Module(lightning.LightningModule):
        def __init__(self, width=3):
            super().__init__()
            self.save_hyperparameters()
            self.net = toy()["model"]

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    callback, data = TrackingCallback("lit"), torch.utils.data.DataLoader(toy()["train"][:5], None)
    quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
    lightning.Trainer(max_epochs=2, callbacks=[callback], **quiet).fit(Module(), data, data)

    run = api.client.get(callback.run.id)
    assert (run.name, run.state, run.params) == ("lit", "succeeded", {"width": 3})
    assert series(api, run.id)["step"] == list(range(1, 11)) and series(api, run.id, "val")[
        "step"
    ] == [5, 10]


@sqlite_only
def test_the_hugging_face_callback(api, tmp_path):
    import transformers

    from trainprobe_client.huggingface import TrackingCallback

    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
    )
    data = [{"input_ids": torch.arange(6), "labels": torch.arange(6)}] * 8
    arguments = transformers.TrainingArguments(tmp_path, max_steps=4, logging_steps=2, use_cpu=True)
    callback = TrackingCallback("hf")
    transformers.Trainer(model, arguments, train_dataset=data, callbacks=[callback]).train()

    run = api.client.get(callback.run.id)
    assert (run.state, run.params["max_steps"]) == ("succeeded", 4) and series(api, run.id)[
        "step"
    ] == [2, 4]
    assert any(name.startswith("monitor/") for name in api.client.report(run.id).series)


@sqlite_only
def test_an_exit_status_is_seen_without_a_with_block(api):
    run_id = script(api, "print(run.id); import sys; sys.exit(3)").communicate()[0].strip()
    assert "sys.exit(3)" in api.client.get(run_id).failure.cause


@sqlite_only
def test_a_run_resumed_while_the_server_is_away_keeps_its_segments_in_order(api):
    api.stop()
    run_id = (
        script(api, "print(run.id); run.log({'loss': 1}); raise OSError").communicate()[0].strip()
    )
    with track(resume=run_id, exit_seconds=60) as run:
        run.log({"loss": 2}, step=1)
        time.sleep(0.3)
        api.start()
    assert api.state(run_id) == "succeeded" and series(api, run_id)["value"] == [1, 2]
