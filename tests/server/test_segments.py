"""A tracked run's history and state, from the processes that reported it."""

import math
import time
from types import SimpleNamespace

import pytest

from tests.support import eventually
from tests.support.api import bearer, sqlite_only
from tests.support.service import TOKEN
from tests.support.toys import codes
from tests.support.tracking import RUN, series
from trainprobe_client import Refused
from trainprobe_client.sync import sync_to
from trainprobe_client.tracking import spool_folder
from trainprobe_common.credentials import Credentials


def test_a_late_sync_fills_in_the_start_and_leaves_the_end(api, make_node):
    cut_off, second = make_node(api), make_node(api)
    cut_off.start(name="first", params={"lr": 1, "width": 8}).log(range(100), 9).die()
    second.start(resumed=True, params={"lr": 2}).log(range(100, 1000), 0.1).end().send()
    assert codes(api.client.report(RUN)) == ["resumed_unknown_run"]

    cut_off.sync()
    run = api.client.get(RUN)
    assert series(api, RUN)["step"] == list(range(1000))
    assert (run.state, run.values, run.findings) == ("succeeded", {"loss": 0.1}, [])
    assert (run.name, run.params) == ("first", {"lr": 2, "width": 8})


@sqlite_only
def test_an_unnamed_run_is_titled_by_its_script_until_it_is_named(api, node):
    started = {"environment": {"command": "/usr/bin/python -u src/fit_1%.py --lr 0.1"}}
    for run_id in ("earlier", RUN):
        node.start(run_id, **started).log([0]).end().send()
    assert [api.client.get(each).name for each in ("earlier", RUN)] == [
        "fit_1%.py #1",
        "fit_1%.py #2",
    ]
    node.start(resumed=True, name="named", **started).log([1]).send()
    assert api.client.get(RUN).name == "named"


@sqlite_only
def test_a_server_that_starts_gets_the_runs_that_waited_for_it(api, make_node, capsys):
    node = make_node(api)
    node.folder = spool_folder()
    for run_id, url in {"nowhere": "", "another": "http://127.0.0.1:1"}.items():
        node.line.url = url
        node.start(run_id).log([0]).end().die()
    sync_to(Credentials(api.url, TOKEN))
    assert capsys.readouterr().out == "Sending 1 run that waited on this disk.\nnowhere: sent.\n"
    assert [run.id for run in api.client.list().runs] == ["nowhere"]
    assert len(list(node.folder.glob("another-*.jsonl"))) == 1


def test_two_processes_at_once_hide_nothing_and_the_run_lasts_while_either_does(api, node):
    trainer = node.start().log([0, 1], 1).send()
    node.start(resumed=True).log([1], 2).end().send()
    assert api.state(RUN) == "running"
    trainer.log([2], 1).end("failed").send()
    assert series(api, RUN)["value"] == [1, 1, 2, 1]
    assert api.state(RUN) == "failed"


def test_a_resumed_run_continues_from_its_last_step(api, node):
    node.start().log([10, 20, 40]).end().send()
    node.start(resumed=True).log([10, 20]).log([30], name="val").end().send()
    node.start(resumed=True).log([None, None]).send().log([None]).end().send()
    assert series(api, RUN)["step"] == [10, 20, 31, 32, 33]


@sqlite_only
def test_a_wrong_clock_does_not_reorder_segments(api, node, monkeypatch):
    node.start().log([0], 1).end("failed").send()
    slow = SimpleNamespace(time=lambda: time.time() - 3600, monotonic=time.monotonic)
    monkeypatch.setattr("tests.support.tracking.time", slow)
    monkeypatch.setattr("trainprobe_client.sending.delivery.time", slow)
    node.start(resumed=True).log([0], 2).end().send()
    assert series(api, RUN)["value"] == [2]
    assert api.state(RUN) == "succeeded"


@sqlite_only
def test_a_request_delayed_by_a_stalled_server_shifts_no_timestamps(api, node):
    process = node.start()
    start = process.spool.header.attempt
    start.began_at -= 40
    node.line.request("POST", "/segments", start.model_copy(update={"sent_at": start.began_at}))
    process.log([0]).end().send()
    run = api.client.get(RUN)
    times = [at.timestamp() for at in (run.created_at, run.started_at, run.ended_at)]
    assert times == pytest.approx([start.began_at, start.began_at, process.active_at], abs=0.01)


@sqlite_only
def test_a_job_ends_at_the_reported_time_however_late_the_report_arrives(api):
    run_id, attempt = api.launch(), api.claim()
    time.sleep(0.1)
    body = {"sequence": 1, "end": {"state": "succeeded"}, "seconds": 0.02}
    api.http.post(f"{attempt.path}/events", json=body, headers=bearer(attempt.token))
    run = api.client.get(run_id)
    assert (run.ended_at - run.started_at).total_seconds() == pytest.approx(0.02, abs=1e-4)


def test_a_long_resumed_run_is_thinned_without_its_replaced_spike(api, node):
    first = node.start().log(range(5000)).log([5000], 99).log(range(5001, 6000)).end("failed")
    first.send()
    node.start(resumed=True).log(range(4500, 9000), 2).log([9000], 50).end().send()
    thinned = api.http.get(f"/runs/{RUN}/view?buckets=4").json()["report"]["series"]["loss"]
    assert set(thinned["value"]) == {1, 2, 50}
    assert thinned["step"] == sorted(thinned["step"])


def summary(api, name):
    columns = [f"{each}.{name}" for each in ("min", "max", "last")]
    return list(api.client.list(columns=columns).runs[0].cells.values())


def test_a_resume_from_an_earlier_step_abandons_the_tail_of_every_metric(api, node):
    first = node.start().log(range(2500), 2).log(range(2500, 2600), math.nan)
    first.log([1200], 3, "val").log([2400], 0.1, "val").log([2000], 1, "late")
    first.log([1e6], 7, "by_tokens").end("failed").send()
    second = node.start(resumed=True).log(range(1200, 1300), 1).send()
    for _ in ("running", "ended"):
        assert series(api, RUN)["value"] == [2] * 1200 + [1] * 100
        thinned = api.http.get(f"/runs/{RUN}/view?buckets=2").json()["report"]["series"]["loss"]
        assert (thinned["step"][-1], set(thinned["value"])) == (1299, {1, 2})
        assert (summary(api, "loss"), summary(api, "val")) == ([1, 2, 1], [3, 3, 3])
        run = api.client.get(RUN)
        assert (run.values, run.findings) == ({"loss": 1, "val": 3, "by_tokens": 7}, [])
        second.end().send() if run.state == "running" else None
    exported = api.http.get(f"/runs/{RUN}/export").json()["reports"]
    assert [len(each["series"]["loss"]["step"]) for each in exported] == [2600, 100]


@sqlite_only
def test_an_evaluation_of_an_earlier_checkpoint_replaces_only_its_own_point(api, node):
    node.start().log(range(9)).log([2], 0.1, "val").log([5, 8], 3, "val").end().send()
    node.start(resumed=True).log([2], 2, "val").log([0], 5).end().send()
    assert (series(api, RUN, "val")["value"], summary(api, "val")) == ([2, 3, 3], [2, 3, 2])
    assert series(api, RUN)["value"] == [5] + [1] * 8


def test_a_restart_inside_a_job_abandons_its_tail_or_continues_its_steps(api):
    def loss(steps, value, **more):
        cells = {"steps": steps, "times": steps, "values": [value] * len(steps)}
        return {"type": "metrics", "names": ["loss"], "counts": [len(steps)]} | cells | more

    run_id, attempt, restart = api.launch(), api.claim(), {"type": "restart"}
    attempt.write(loss([0, 1], 2), loss([2, 3, 4, 5], 0.1), restart, loss([2, 3], 1))
    assert (series(api, run_id)["value"], summary(api, "loss")) == ([2, 2, 1, 1], [1, 2, 1])
    attempt.write(restart, loss([0], 3, relative=True), end={"state": "succeeded"})
    assert (series(api, run_id)["step"], summary(api, "loss")) == ([0, 1, 2, 3, 4], [1, 3, 3])


def test_a_child_that_its_job_leaves_open_is_lost_and_no_other_run_is_reached(api, node):
    def opening(run_id):
        start = {"run_id": run_id, "id": "block", "name": "fold", "params": {"fold": 1}}
        return {"type": "child", "run_id": run_id, "segment": "block", "at": 1e9, "start": start}

    node.start().end().send()
    job, attempt = api.launch(), api.claim()
    attempt.write(opening("c" * 10), opening(RUN), end={"state": "released"})
    [child] = api.client.list(parent=job).runs
    assert (child.name, child.params, child.state) == ("fold", {"fold": 1}, "lost")
    assert (api.client.get(RUN).params, api.claim().command["children"]) == ({}, [child.id])


def test_a_deleted_run_stays_deleted(api, node, caplog):
    node.start().log([0]).send().log([1]).die()
    api.client.cancel(RUN)
    api.client.delete(RUN)
    assert "has been deleted" in str(node.sync()[RUN].dropped)
    assert api.client.list().total == 0
    assert not any(node.folder.iterdir())

    node.start(resumed=True).log([2]).end().send()
    [successor] = api.client.list().runs
    assert f"deleted, so this one is recorded as {successor.id}" in caplog.text
    assert successor.id != RUN


def test_an_admin_ends_anothers_tracked_run_which_can_be_resumed(api, node):
    process = node.start().log([0]).send().log([1])
    admin = bearer(api.add_user("other", "admin"))
    assert api.http.post(f"/runs/{RUN}/cancel", headers=admin).json()["state"] == "cancelled"
    with pytest.raises(Refused, match="was cancelled"):
        process.log([2]).send()
    assert series(api, RUN)["step"] == [0, 1]
    assert api.state(RUN) == "cancelled"

    node.start(resumed=True).log([None]).end().send()
    assert api.state(RUN) == "succeeded"


@sqlite_only
def test_a_killed_process_does_not_keep_its_finished_successor_running(make_api, make_node):
    api = make_api(lease_seconds=3600, heartbeat_seconds=0.1)
    node = make_node(api)
    node.start().log([0]).send().die()
    node.start(resumed=True).log([1]).end().send()
    eventually(lambda: api.state(RUN) == "succeeded")


@sqlite_only
@pytest.mark.parametrize(
    ("name", "values", "severity", "message"),
    [
        ("loss", [2, 1, math.nan, math.nan], "error", "`loss` went to NaN at step 2"),
        ("val/nll", [2, 1e25], "error", "went to 1e+25 at step 1"),
        ("loss", [2, math.inf, 3], "warning", "still worse than it began"),
        ("loss", [2, math.inf, 1], "note", "has since recovered"),
        ("loss", [2, 300, -5e4], None, ""),
        ("loss_scale", [1, 2**24], None, ""),
        ("tokens", [1, 1e25], None, ""),
    ],
)
def test_a_diverged_loss_is_a_finding_in_the_list(api, node, name, values, severity, message):
    process = node.start()
    for step, value in enumerate(values):
        process.log([step], value, name).send()
    process.end().send()
    [run] = api.client.list().runs
    assert [(f.severity, message in f.message) for f in run.findings] == [(severity, True)] * bool(
        message
    )
    assert api.client.report(RUN).findings == run.findings
    assert bool(run.summary) == (severity in ("error", "warning"))


def test_runs_have_a_kind_and_a_parent(api, node):
    job = api.submit()
    node.start(parent=job).send()
    assert [(run.id, run.kind) for run in api.client.list(parent=job).runs] == [(RUN, "tracked")]
    assert [run.id for run in api.client.list(kind="probe").runs] == [job]
    api.client.delete(job)
    assert api.client.get(RUN).parent is None


def test_a_resumed_run_gains_tags_and_keeps_its_name_and_project(api, node):
    node.start(name="first", project="gpt", tags=["a"]).end().send()
    node.start(resumed=True, name="second", project="other", tags=["b"]).end().send()
    run = api.client.get(RUN)
    assert (run.name, run.project, run.tags) == ("first", "gpt", ["a", "b"])


def test_resuming_a_probe_or_a_job_leaves_it_alone_and_loses_nothing(api, node, caplog):
    node.start("published", probe={"kind": "lr-range"}).end().send()
    for other in ("published", api.submit()):
        for _ in range(2):
            node.start(other, resumed=True).log([None]).end().send()
        [child] = api.client.list(parent=other).runs
        assert series(api, child.id)["step"] == [0, 1]
        assert child.findings == []
        assert api.client.report(other).series == {}
        assert f"recorded as its child, {child.id}" in caplog.text
