"""A script on a worker: from the command line, from Python and through the API."""

import json

import pytest

import trainprobe as tp
from tests.support import write_tree
from tests.support.scripts import EPOCHS, SET_UP
from tests.support.service import TOKEN, cli

SHORT = tp.LrRange(steps=3)


@pytest.mark.full
def test_the_command_names_the_users_own_file(laptop, tmp_path, monkeypatch):
    write_tree(tmp_path, {"code/train.py": SET_UP + EPOCHS})
    monkeypatch.setenv("TRAINPROBE_URL", laptop.url)
    monkeypatch.setenv("TRAINPROBE_TOKEN", TOKEN)
    words = [
        "submit",
        "code/train.py",
        "--json",
        "--budget=1",
        "--",
        "--epochs",
        "40",
        "-l",
        "1e-3",
    ]
    done = cli(*words, cwd=tmp_path)
    command = json.loads(done.stdout)["recipe"]["command"].rpartition(" -- ")[2].split()
    assert command[:5] == ["python", "code/train.py", "--epochs", "40", "-l"]
    assert float(command[5]) > 0.01


@pytest.mark.full
def test_a_module_is_uploaded_with_its_siblings_and_can_be_run_again(laptop, tmp_path, monkeypatch):
    source = "import sizes" + SET_UP + "args.epochs = sizes.EPOCHS" + EPOCHS
    monkeypatch.chdir(write_tree(tmp_path, {"package/train.py": source, "sizes.py": "EPOCHS = 2"}))
    first = laptop.client.submit(tp.Script("package.train", ["--lr", "0.5"]), SHORT)
    write_tree(tmp_path, {"sizes.py": "EPOCHS = 3"})
    again = laptop.client.wait(laptop.client.rerun(first.id).id)
    seen = laptop.client.report(again.id).workload
    assert seen["command"] == "python -m package.train --lr 0.5"
    assert (seen["steps"], seen["lr"]) == (32, 0.5)


def test_pasted_source_with_no_factory_is_a_script(laptop):
    run = laptop.client.wait(laptop.submit_source(SET_UP + EPOCHS, steps=3))
    assert laptop.client.report(run.id).workload["command"] == "python workload.py"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"script": {"args": "--name 'a"}}, "No closing quotation"),
        ({"script": {"args": ["a\0"]}}, "script.args"),
        ({"script": {}, "params": {"width": 3}}, "a script takes no params"),
    ],
)
def test_a_bad_call_is_refused(laptop, fields, words):
    body = {"source": "", "probe": {"kind": "lr-range"}} | fields
    response = laptop.http.post("/api/v1/runs", json=body)
    assert response.status_code == 422
    assert words in response.text
