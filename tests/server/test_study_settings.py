"""How a study's settings reach its launched trials. The tests act as the workers."""

import pytest

from tests.support import eventually, write_tree
from tests.support.api import sqlite_only
from tests.support.studies import begin, points
from trainprobe_client import ClientError

pytestmark = sqlite_only


def run_trials(api, study, on_trial):
    """Run all the study's trials, each with the events that `on_trial(attempt)` returns."""
    while (attempt := eventually(lambda: api.claim() or api.state(study) != "running")) is not True:
        assert attempt.write(*on_trial(attempt), end={"state": "succeeded"}).is_success
    return api.client.report(study)


def test_choices_arrive_and_are_named_as_typed_and_no_seed_is_claimed(api):
    def on_trial(attempt):
        seen.append(words := attempt.command["words"])
        return [points([len(words) + float(words[2])])]

    space, seen = ["v=1.10,0.00001", "fast=--fast,''", "sizes=[8,8],[8]"], []
    study = begin(api, command="python fit.py {v} {fast} --sizes {*sizes}", space=space, budget=9)
    report = run_trials(api, study, on_trial)
    assert ["python", "fit.py", "1.10", "--fast", "--sizes", "8", "8"] in seen
    assert report.recipe.command == "python fit.py 0.00001 --sizes 8"
    assert report.values["v"] == 1e-5
    names = [run.name for run in api.client.list(parent=study).runs]
    assert names[0] == "fit.py #1, trial 9, the winner again: v=0.00001, fast='', sizes=[8]"
    assert "another seed" not in str([report.model_dump(), names])


def test_each_trial_gets_its_own_copy_of_a_config(api, tmp_path, monkeypatch):
    def on_trial(attempt):
        edits = attempt.assignment["code"]["bundle"].get("edits")
        return [points([float(edits["conf/a.yaml"]["optim.lr"]) if edits else 9])]

    files = {"conf/a.yaml": "optim:\n  lr: 9\n", ".git/HEAD": "", "src/fit.py": ""}
    monkeypatch.chdir(write_tree(tmp_path / "project", files) / "src")
    with pytest.raises(ClientError, match=r"has no key `optim\.rl`"):
        api.client.tune("fit", "../conf/a.yaml:optim.rl=1,2", minimize="loss")
    study = api.client.tune("fit --config=../conf/a.yaml", "optim.lr=1,2", minimize="loss").id
    report = run_trials(api, study, on_trial)
    assert (report.values["optim.lr"], report.values["check/own"]) == (1, 9)
    assert report.recipe.command is None
    assert report.recipe.edits[0] == "In ../conf/a.yaml, set `optim.lr` to 1."
    assert f"`trainprobe launch --recipe {study}`" in report.recipe.edits[-1]
    assert api.client.launch(recipe=study).params == {"../conf/a.yaml:optim.lr": "1"}
    launched = api.claim()
    assert launched.command["words"] == ["fit", "--config=../conf/a.yaml"]
    assert launched.assignment["code"]["bundle"]["edits"] == {"conf/a.yaml": {"optim.lr": "1"}}


def test_a_length_at_which_the_metric_comes_too_early_is_given_up(api, tmp_path, monkeypatch):
    """The script validates at step 0, and then every 40 steps."""
    command = ["fit", "--api-key", "[masked]", "{run length}"]
    start = {"entries": ["x=0..1"], "own": {"x": 1}, "metric": ""}
    start["commands"] = {"own": [*command, "1"], "candidate": [*command, "{x}"]}
    start["lengths"] = [{"cost": n / 100, "value": n} for n in (100, 50, 25)]

    def on_trial(attempt):
        if attempt.command is None:
            assert attempt.assignment["trial"]["by_metric"]
            return [{"type": "trial", "outcome": {"state": "complete", "start": start}}]
        _, _, key, steps, x = attempt.command["words"]
        lengths.append(int(steps))
        assert key == "not-a-real-key"
        scores = points([1 - float(x)] * len(at := range(0, int(steps), 40)), "acc")
        return [points([1] * int(steps), "watch/loss"), scores | {"steps": [*at], "times": [*at]}]

    monkeypatch.chdir(tmp_path)
    lengths = []
    study = api.client.tune("fit --api-key not-a-real-key", "x=0..1", maximize="acc", budget=10).id
    report = run_trials(api, study, on_trial)
    assert lengths[:3] == [25, 50, 50] and lengths.count(25) == 1 and lengths[-1] == 100
    assert report.recipe.command == f"fit --api-key '[masked]' 100 {report.values['x']}"
    assert report.values["check/best"] > report.values["check/own"] == 0
