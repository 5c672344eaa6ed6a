"""Probing a whole command, from the CLI or the API to the assignment. Tests act as the slots."""

import pytest

from tests.support import eventually, write_tree
from tests.support.api import sqlite_only
from tests.support.service import TOKEN, clean_environment, cli

pytestmark = sqlite_only
TORCHRUN = ["torchrun", "--nproc-per-node", "2", "src/train.py", "--epochs", "3"]


@pytest.fixture
def queue(api, tmp_path):
    files = {"src/train.py": "", "scripts/go.sh": "", "config.yaml": "", "fit.py": ""}
    project = write_tree(tmp_path / "project", files)

    def queue(verb, *words):
        at = words.index("--") if "--" in words else len(words)
        env = clean_environment(url=api.url, token=TOKEN)
        done = cli(verb, *words[:at], "--detach", *words[at:], cwd=project, env=env)
        return api.client.get(done.stdout.strip()) if done.returncode == 0 else done.stderr

    return queue


def test_a_probe_and_its_rerun_and_its_launch_take_the_same_slots(api, queue):
    assert not any(api.claim(name=name) for name in "ab")
    first = queue("submit", "--gpus", "2", "lr-range", "--", *TORCHRUN)
    assert (first.name, first.probe["kind"]) == ("train.py", "lr-range")
    again = api.client.rerun(first.id)
    for run in (first, again):
        attempt = api.claim(name="a")
        assert (attempt.run_id, attempt.other_slots) == (run.id, ["b"])
        assert attempt.assignment["code"]["script"]["command"] == TORCHRUN
        attempt.end()
    assert api.client.launch(TORCHRUN, recipe=first.id).terms.gpus == 2


def test_a_command_with_no_metric_is_tuned_by_short_trials_on_its_slots(api, queue):
    assert not any(api.claim(name=name) for name in "ab")
    study = queue("tune", "--gpus", "2", "--", *TORCHRUN)
    attempt = eventually(lambda: api.claim(name="a"))
    assert (study.kind, attempt.command, attempt.other_slots) == ("study", None, ["b"])
    assert attempt.assignment["code"]["script"]["command"] == TORCHRUN


@pytest.mark.parametrize(
    ("words", "name", "file"),
    [
        (["--", "bash", "scripts/go.sh"], "go.sh", "scripts/go.sh"),
        (["--", "SEED=1 uv run src/train.py"], "train.py", "src/train.py"),
        (["--", "only-on-the-worker", "fit", "config.yaml"], "only-on-the-worker", ""),
        (["--", "/usr/bin/env", "/bin/true"], "true", ""),
        (["--", "python", "-m", "src.train"], "src.train", "src/train.py"),
    ],
)
def test_a_command_brings_the_working_folder(api, queue, words, name, file):
    run = queue("submit", *words)
    assert (run.name, run.code.bundle.file) == (name, file)
    assert "config.yaml" in api.http.get(f"/bundles/{run.code.bundle.digest}/files").json()


def test_mistakes_are_named(queue):
    assert "give `bash FILE`" in " ".join(queue("submit", "--", "python fit.py | tee log").split())
    assert "name a module with -m" in " ".join(queue("submit", "src.train", "--", "-x").split())


def test_pasted_code_is_stored_where_its_command_expects_it(api):
    def post(**script):
        body = {"source": "pass", "probe": {"kind": "lr-range"}, "script": script}
        return api.http.post("/runs", json=body)

    assert post(command=" ".join(TORCHRUN)).json()["code"]["bundle"]["file"] == "src/train.py"
    assert post(command="torchrun -m a.b").json()["code"]["bundle"]["file"] == "a/b.py"
    assert "no path before it: a.py" in post(command="python ../a.py").text
    assert "leave those out" in post(command=TORCHRUN, args="-x").text
    assert "is empty" in post(command="").text
