"""Finished runs, from the store to the learning rate search that uses them."""

import math

import pytest

import trainprobe as tp
from tests.support import write_tree
from tests.support.api import bearer
from tests.support.scripts import EPOCHS, opened, script
from trainprobe.commands.finished_runs import of_same_command
from trainprobe.workloads.code_digest import code_digest
from trainprobe.workloads.finished_run import FinishedRun


def test_a_search_gets_only_comparable_runs(api, node, tmp_path):
    file = write_tree(tmp_path / "project", {"train.py": ""}) / "train.py"
    query = {"script": "train.py", "code_digest": code_digest(file.parent)}

    def finish(number, command="python train.py", state="succeeded", metric="val/loss", **fields):
        environment = {"command": command, "code_digest": fields.pop("code", query["code_digest"])}
        process = node.start(f"run00{number}", environment=environment, **fields)
        process.log([0], 9.0, "loss").log([0], number or math.nan, metric).end(state).send()

    finish(0, params={"lr": "1e-2", "width": 8, "out_dir": "a"})
    finish(1, params={"lr": 0.1, "width": 8, "out_dir": "b", "applied": {"guard": True}})
    finish(2, params={"lr": 0.1, "width": 16})
    finish(3, state="failed")
    finish(4, "python other.py")
    finish(5, metric="accuracy")
    finish(6, code="edited")
    finish(7, project="another")
    finish(8, params={"applied": {"decay": "cosine"}})

    api.client.submit(tp.Script(file), tp.Checkup())
    assigned = api.claim().assignment["finished_runs"]
    assert assigned == api.http.get("/finished-runs", params=query).json()
    wide, same, diverged = sorted(assigned, key=lambda run: -(run["loss"] or 0))
    assert (wide["loss"], same["loss"], diverged["loss"]) == (2, 1, None)
    assert wide["setting"] != same["setting"] == diverged["setting"]
    assert (diverged["lr_params"], diverged["metric"]) == ({"lr": 0.01}, "val/loss")
    theirs = api.http.get("/finished-runs", params=query, headers=bearer(api.add_user("ann")))
    assert theirs.json() == []


def test_an_edit_changes_the_code_digest_and_a_runs_output_does_not(tmp_path):
    def digest_after(name):
        return code_digest(write_tree(tmp_path, {name: "a = 1"}))

    first = digest_after("train.py")
    assert digest_after("README.md") == digest_after("logs/version_0/hparams.yaml") == first
    assert len({first, digest_after("lib/nets/unet.py"), digest_after("conf/base.yaml")}) == 3


@pytest.mark.full
def test_runs_of_the_same_command_count_and_a_provisional_answer_is_a_command(
    warm_python, tmp_path, monkeypatch
):
    def finished(command, loss, peak_lr=None, setting="", **lr_params):
        recorded = {"setting": setting, "peak_lr": peak_lr, "lr_params": lr_params}
        return FinishedRun(command=command.split(), metric="val", loss=loss, **recorded)

    monkeypatch.chdir(tmp_path)
    runs = [
        finished("/venv/bin/python3 train.py --lr=0.1 --epochs 40", 2.0),
        finished("trainprobe exec --lr 0.3 -- python ./train.py --epochs 40", 1.0, peak_lr=0.3),
        finished("python train.py --epochs 40", 3.0, lr=0.02),
        finished("python train.py --epochs 40 -l 9", None),
        finished("python train.py --epochs 40", 0.1),  # its learning rate was not recorded
        finished("python train.py --epochs 4 --lr 1", 0.1),
        finished("python train.py --epochs 40 --lr 1", 0.1, setting="wider"),
    ]
    target = script(EPOCHS, args="--epochs 40", finished_runs=runs)
    with opened(target) as found:
        used = of_same_command(target, found.run, found.flags)
    assert {round(run.lr, 6): run.loss for run in used} == {0.1: 2, 0.3: 1, 0.02: 3, 9: math.inf}

    events = []
    report = tp.run(target, tp.LrSearch(budget=0.4), on_event=events.append)
    [note] = [each.message for each in report.findings if each.code == "finished_runs_used"]
    assert "4 finished runs" in note and "3 at 0.02, 2 at 0.1, 1 at 0.3, inf at 9" in note
    so_far = [e.text for e in events if e.type == "summary" and e.text.startswith("So far")]
    command = f"trainprobe exec --lr {report.values['lr']:.3g} -- python train.py --epochs 40"
    assert so_far[-1].endswith(f"`{command}`")
    assert report.series["finished"]["lr"] == pytest.approx([0.02, 0.1, 0.3, 9])
