import argparse
import csv
import math
import signal
import time

import numpy as np
import pytest
import torch

from tests.support import eventually, fake_nvml
from tests.support.api import sqlite_only
from tests.support.service import TOKEN, cli, trainprobe
from tests.support.toys import codes, toy
from tests.support.tracking import script, series
from trainprobe import OptionError
from trainprobe.home import data_folder
from trainprobe_client import ClientError, track
from trainprobe_client.gpus import Gpu


def test_any_number_under_any_name_arrives(server, caplog):
    config = argparse.Namespace(lr=1e-3, path=data_folder(), limit=math.inf, hf_token="hush")
    total = torch.zeros((), requires_grad=True) + 0
    with track("<b>", project="p", config=config, recipe="abcdef1234", tags=["t"]) as run:
        for _ in range(3):
            run.log({"train/loss é": total.add_(1), "nan": math.nan, "x" * 300: 1, "bad": "text"})
    stored, report = server.client.get(run.id), server.client.report(run.id)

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


def test_a_resumed_run_draws_the_later_segment_and_exports_both(server, tmp_path):
    with pytest.raises(OSError), track() as first:
        for step in range(10):
            first.log({"loss": 1}, step=step)
        raise OSError
    with track(resume=first.id) as second:
        for step in range(6, 12):
            second.log({"loss": 2}, step=step)

    assert series(server, first.id)["value"] == [1] * 6 + [2] * 6
    assert (server.state(first.id), server.client.get(first.id).failure) == ("succeeded", None)
    server.client.export(first.id, tmp_path / "run.csv")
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


@sqlite_only
def test_sync_sends_what_dead_processes_left(server, tmp_path):
    server.stop()
    body = "for _ in range(500): run.log({'loss': 1})\ntime.sleep(3)\nprint(run.id)\n"
    nvml = fake_nvml.install(tmp_path / "nvml", (3, 70))
    killed = script(server, body + "time.sleep(100)", "--api-key", "hush", **nvml)
    crashed = script(server, body + "raise OSError('gone')", exit_seconds=0)
    killed_id, crashed_id = killed.stdout.readline().strip(), crashed.communicate()[0].strip()
    killed.kill()
    killed.communicate()
    server.start()

    assert trainprobe("sync").stdout.count("sent.") == 2
    assert (server.state(killed_id), server.state(crashed_id)) == ("lost", "failed")
    assert (
        series(server, killed_id)["step"] == series(server, crashed_id)["step"] == list(range(500))
    )
    assert series(server, killed_id, "system/gpu0 use (%)")["value"] == [70]
    assert server.client.get(killed_id).environment["command"].endswith("--api-key [masked]")
    assert "Nothing is waiting" in cli("sync").stdout


@sqlite_only
def test_watch_adds_each_layers_statistics(server):
    model, optimizer, loss, train = toy().values()
    with track() as run:
        run.watch(model, optimizer, every=2)
        for x, y in train[:10]:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
    report = server.client.report(run.id)
    assert report.charts and all(
        t.series in report.series for c in report.charts.values() for t in c.traces
    )
    assert not optimizer._optimizer_step_post_hooks


@sqlite_only
def test_a_run_resumed_while_the_server_is_down_keeps_its_segments_in_order(server):
    server.stop()
    run_id = (
        script(server, "print(run.id); run.log({'loss': 1}); raise OSError", exit_seconds=0)
        .communicate()[0]
        .strip()
    )
    with track(resume=run_id, exit_seconds=60) as run:
        run.log({"loss": 2}, step=1)
        time.sleep(0.3)
        server.start()
    assert server.state(run_id) == "succeeded" and series(server, run_id)["value"] == [1, 2]


class EmptyMeter:
    def __float__(self):
        return 0 / 0


@sqlite_only
def test_log_copies_and_flattens_values_and_skips_unusable_ones(server, caplog):
    counter, array, nested = torch.tensor(0), np.zeros(1), {"dice": 0}
    with track(exit_seconds=60) as run:
        for _ in range(3):
            run.log({"empty": EmptyMeter(), "array": array, "val": nested, "pair": [1, 2]}, counter)
            counter += 1
            array += 2
            nested["dice"] += 3
    stored = server.client.report(run.id).series
    assert {name: (table["step"], table["value"]) for name, table in stored.items()} == {
        "array": ([0, 1, 2], [0, 2, 4]),
        "val/dice": ([0, 1, 2], [0, 3, 6]),
    }
    assert caplog.text.count("is left out") == 2


@sqlite_only
def test_a_wrong_call_raises_an_error_that_shows_the_right_one(server):
    with pytest.raises(OptionError, match="`resume` takes a run's id"):
        track(resume="checkpoints/last.pt")
    with track() as run, pytest.raises(OptionError, match="names and values"):
        run.log("loss", 0.5)


@sqlite_only
def test_a_resumed_run_keeps_what_watch_and_the_gpus_recorded(server, monkeypatch):
    gpu = Gpu(0, "GPU-0", "A GPU", 80, 3, 70)
    monkeypatch.setattr("trainprobe_client.gpus.read_gpus", lambda: [gpu])
    (model, optimizer, loss, train), run_id = toy().values(), None
    for _ in range(2):
        with track(resume=run_id, exit_seconds=60) as run:
            run.watch(model, optimizer, every=2)
            for x, y in train[:4]:
                loss(model(x), y).backward()
                optimizer.step()
                run.log({"loss": 1})
        run_id = run.id
    assert series(server, run_id)["step"] == list(range(8))
    assert sorted(set(series(server, run_id, "monitor/layers")["step"])) == [0, 2, 4, 6]
    first, *_, last = series(server, run_id, "system/gpu0 use (%)")["step"]
    assert first < 4 <= last


@sqlite_only
def test_resuming_an_unknown_run_gives_a_warning(server, caplog):
    with track(resume="mistyped", exit_seconds=60) as run:
        run.log({"loss": 1})
    assert "has no run mistyped to resume" in caplog.text
    assert codes(server.client.report(run.id), "warning") == ["resumed_unknown_run"]
