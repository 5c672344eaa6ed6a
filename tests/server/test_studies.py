"""Studies on the server. The tests act as the workers."""

import contextlib

import pytest

import trainprobe as tp
from tests.support import eventually
from tests.support.api import Api, bearer, sqlite_only
from tests.support.studies import BODY, begin, points, work, x_of
from tests.support.toys import SOURCE
from trainprobe_client import ClientError


def test_two_servers_count_each_trial_once_and_answer_with_a_command(api, backend):
    with contextlib.closing(Api(**backend | {"database_url": api.settings.database_url})):
        api.worker_token = api.add_user("another", "worker")
        study = begin(api, own={"x": 0})
        done = work(api, study)
    run, report = api.client.get(study), api.client.report(study)
    assert (run.kind, run.state, len(done)) == ("study", "succeeded", 6)
    assert report.series["trials"]["number"] == [1, 2, 3, 4, 5, 6]
    assert api.client.list(parent=study).total == 6
    assert [each.id for each in api.client.list(trials=False).runs] == [study]
    assert report.recipe.command == f"fit --x={run.values['x']} 0"
    assert ["fit", f"--x={run.values['x']}", "1"] in done and ["fit", "--x=0", "1"] in done
    assert report.values["check/own"] == pytest.approx(0.49)
    launched = api.client.get(api.launch(command=[], recipe=study))
    assert " ".join(launched.probe["command"]) == report.recipe.command
    assert (run.name, launched.name) == ("fit #1", "fit #2")
    assert api.client.get(api.launch(command=[], repeat=launched.id)).name == "fit #3"


def test_a_study_can_be_cancelled_continued_and_deleted(api):
    study = begin(api, minimize=None, maximize="loss")
    work(api, study, most=2)
    api.client.cancel(study)
    assert "has not been checked" in api.client.wait(study).summary
    assert api.client.list(state="queued").total == 0
    api.client.continue_study(study)
    assert len(work(api, study)) == 4
    with pytest.raises(ClientError, match="needs 9 or more"):
        api.client.continue_study(study, 7)
    api.client.continue_study(study, 9)
    assert 2 <= len(work(api, study)) <= 3
    report = api.client.report(study)
    assert report.values["check/best"] == max(s for s in report.series["trials"]["score"] if s > 0)
    assert report.series["trials"]["number"][:2] == [1, 2]
    api.client.delete(study)
    assert api.client.list().total == 0


@sqlite_only
def test_a_cancelled_trial_is_retried_only_if_its_whole_study_was_cancelled(api):
    def waiting():
        return eventually(lambda: api.client.list(parent=study, state="queued").runs)[0]

    study = begin(api, space=["x=1,2,3"])
    given_up = waiting()
    api.client.cancel(given_up.id)
    unfinished = waiting()
    api.client.cancel(study)
    api.client.wait(study)
    api.client.continue_study(study)
    tried = [words[1] for words in work(api, study)]
    assert tried[0] == f"--x={unfinished.params['x']}"
    assert f"--x={given_up.params['x']}" not in tried


@sqlite_only
def test_a_study_holds_no_slot_and_fills_the_free_ones(api):
    assert [api.claim(name=name) for name in "abc"] == [None] * 3
    study = begin(api)
    eventually(lambda: api.client.list(parent=study, state="queued").total == 3)
    assert api.client.get(study).waiting.place == 1
    first, other = api.claim(name="a"), api.submit(api.add_user("bo"))
    assert api.claim(name="b").run_id == other
    assert x_of(api.claim(name="c")) != x_of(first)


@sqlite_only
def test_a_wrong_metric_fails_the_study_with_a_suggestion_and_one_alert(api, webhook):
    api.http.post("/destinations", json={"url": webhook.url, "label": "chat"})
    study = begin(api, name="sweep")
    assert len(work(api, study, lambda x: points([x], "val/loss"))) == 1
    assert api.client.get(study).failure.cause == (
        "The command did not log `loss`. Did you mean `val/loss`? It logged `val/loss`."
    )
    assert eventually(webhook.titles) == ["sweep has failed"]


@sqlite_only
def test_a_first_trial_that_quits_at_a_nan_before_its_metric_does_not_stop_it(api):
    study, logs = begin(api), iter([points(["NaN"], "train/loss")])
    work(api, study, lambda x: next(logs, points([x])))
    assert api.client.get(study).state == "succeeded"


@sqlite_only
@pytest.mark.parametrize("baseline", [None, {"x": 0}])
def test_a_study_whose_trials_all_diverge_fails_and_can_be_continued(api, baseline):
    study = begin(api, own=baseline)
    work(api, study, lambda x: points(["NaN"]))
    run = api.client.get(study)
    assert (run.state, run.values, api.client.report(study).recipe) == ("failed", {}, None)
    assert "there is no answer" in run.failure.cause
    api.client.continue_study(study, 12)
    work(api, study)
    assert api.state(study) == "succeeded"


@sqlite_only
def test_a_trial_that_falls_behind_is_stopped_and_one_that_diverges_is_recorded(api):
    study = begin(api, stop_early=True, budget=8)
    work(api, study, lambda x: points([2 - step / 100 for step in range(101)]), most=3)
    work(api, study, lambda x: points([2, "NaN"]), most=1)
    behind = eventually(api.claim)
    behind.write(points([2] * 51))
    eventually(lambda: behind.heartbeat().json()["cancel"])
    behind.write(end={"state": "cancelled"})
    assert "behind the median" in api.client.get(behind.run_id).failure.cause
    trials = api.client.report(study).series["trials"]
    assert (trials["state"][3:], trials["spent"][-1]) == (["diverged", "stopped"], 4.5)


@sqlite_only
def test_values_stay_one_argument_and_secrets_stay_hidden(api):
    study = begin(
        api, command=["fit", "{x}", "{y}", "--api-key", "hunter22"], space=["x=a b; c,$(d) {x}"]
    )
    assert eventually(api.claim).command["words"][1] in ("a b; c", "$(d) {x}")
    assert "hunter22" not in api.http.get("/runs").text + api.http.get(f"/runs/{study}/view").text
    assert [finding.code for finding in api.client.report(study).findings] == [
        "study_no_seed",
        "study_stray_name",
    ]
    other = bearer(api.add_user("bo"))
    assert api.http.post(f"/runs/{study}/continue", json={}, headers=other).status_code == 403


@sqlite_only
def test_a_bad_study_is_refused_by_name_and_nothing_is_queued(api):
    for fields, words in [
        ({"space": ["y=0..1"]}, "the command has no {y}"),
        ({"space": ["x=1..0"]}, "`x` should run from a lower"),
        ({"space": []}, "needs its values in `space`"),
        ({"maximize": "reward"}, "name one metric"),
        ({"own": {"y": 1}}, "the same settings"),
    ]:
        assert words in api.http.post("/studies", json=BODY | fields).text
    probe = {"kind": "tune", "space": ["widht=8,16"]}
    assert "mean `width`" in api.http.post("/runs", json={"source": SOURCE, "probe": probe}).text
    with pytest.raises(ClientError, match="`depht` is no built-in"):
        api.client.submit("fashion", tp.Tune(space="depht=1,2"))
    assert api.client.list().total == 0


@sqlite_only
def test_a_setting_with_no_effect_is_checked_and_advised_at_its_baseline(api):
    baseline, space = {"x": 0.0, "idle": "c"}, ["x=0.1,0.7", "idle=a,b"]
    study = begin(
        api, command="fit --x={x} --idle={idle} {seed}", space=space, own=baseline, budget=10
    )
    done, report = work(api, study), api.client.report(study)
    assert ["fit", "--x=0.7", "--idle=c", "1"] in done
    assert report.recipe.command == "fit --x=0.7 --idle=c 0"
    assert "Keep your `idle`" in report.summary
