"""Finding, changing, exporting and deleting runs."""

import csv
import json
import os
from pathlib import Path

import pytest

import trainprobe as tp
from tests.support.api import rows, sqlite_only
from tests.support.service import TOKEN, clean_environment, cli
from tests.support.toys import timeless, toy
from trainprobe_client import Refused


def test_search_by_words_labels_params_and_values(api):
    small = api.submit(name="50% 'small'", project="gpt", params={"width": 128, "act": "gelu"})
    large = api.submit(name="Large", tags=["best"], params={"width": 1024})
    odd = api.submit(api.add_user("other"), name="odd", params={"width": "wide"})
    api.claim().write({"type": "value", "name": "lr", "value": 0.003})
    api.client.note(odd, "Try again on Monday")

    def found(**query):
        return [run.id for run in api.client.list(**query).runs]

    assert found() == [odd, large, small] and found(sort="name", order="asc") == [small, large, odd]
    assert (
        found(q="width>200")
        == found(tag="best")
        == found(q="LARGE")
        == found(offset=1, limit=1)
        == [large]
    )
    assert (
        found(q="% '")
        == found(q="act=gelu lr < 1e-2")
        == found(project="gpt", state="running")
        == [small]
    )
    assert found(q='"on monday"') == found(owner="other") == found(q="width=wide") == [odd]
    assert api.client.list(limit=1).total == 3
    assert api.http.get("/filters").json()["tag"] == ["best"]


@sqlite_only
def test_a_rerun_keeps_what_is_not_changed(api):
    first = api.submit(params={"width": 8, "batch_size": 4}, queue="q", seed=5, project="p")
    again = api.client.rerun(first, options={"steps": 7}, params={"width": 16})
    assert (again.probe["steps"], again.params) == (7, {"width": 16, "batch_size": 4})
    assert (again.terms.queue, again.seed, again.project, again.code.example) == (
        "q",
        5,
        "p",
        "fashion",
    )


@sqlite_only
def test_an_export_has_every_point_and_no_formula(api, tmp_path):
    run_id, attempt = api.submit(), api.claim()
    attempt.write(rows("=cmd()", x=[-1.5, "NaN"]) | {"text": {"@who": ["+1", 'a,"b"\n']}})
    attempt.write(rows(y=list(range(60_000))))
    for name in ("run.csv", "run.json"):
        api.client.export(run_id, tmp_path / name)

    with (tmp_path / "run.csv").open(newline="") as file:
        lines = [line[:5] for line in csv.reader(file)]
    assert lines[:3] == [
        ["segment", "series", "x", "'@who", "y"],
        ["1", "'=cmd()", "-1.5", "'+1", ""],
        ["1", "'=cmd()", "nan", 'a,"b"\n', ""],
    ]
    assert [line[-1] for line in lines[3:]] == list(map(str, range(60_000)))
    [report] = json.loads((tmp_path / "run.json").read_text())["reports"]
    assert report["series"]["range"]["y"] == list(range(60_000))


def test_zooming_in_gives_every_point_of_the_window(api):
    run_id, attempt = api.submit(), api.claim()
    attempt.write(rows(step=list(range(20_000)), loss=[step % 7 for step in range(20_000)]))
    query = {"name": "range", "buckets": 100, "x": "step", "low": 4990, "high": 5010}
    window = api.http.get(f"/runs/{run_id}/series", params=query).json()
    assert window["numbers"]["step"] == list(range(4989, 5012))


@sqlite_only
def test_a_published_report_reads_back_the_same(api):
    report = tp.run(toy(), tp.LrRange(apt=True, after_steps=2))
    run = api.client.publish(report, project="p")
    assert (run.state, run.summary, run.values["lr"]) == (
        "succeeded",
        report.summary,
        report.values["lr"],
    )
    assert json.loads(timeless(api.client.report(run.id))) == json.loads(timeless(report))


def test_deleting_takes_the_points_and_the_code_and_frees_the_space(api):
    source = os.urandom(400_000).hex()
    run_id, attempt = api.submit(example=None, source=source), api.claim()
    digest = api.client.get(run_id).code.bundle.digest
    attempt.write(rows(x=list(range(300_000))))
    with pytest.raises(Refused, match="still running"):
        api.client.delete(run_id)
    attempt.end()
    api.client.delete(run_id)

    assert (
        api.http.get(f"/runs/{run_id}").status_code
        == api.http.get(f"/bundles/{digest}").status_code
        == 404
    )
    if api.database.is_sqlite:
        assert Path(api.database.url.database).stat().st_size < 300_000


@sqlite_only
def test_submitting_a_grid_and_managing_its_runs_from_the_command_line(api, tmp_path):
    def run_cli(*arguments):
        done = cli(*arguments, cwd=tmp_path, env=clean_environment(url=api.url, token=TOKEN))
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    ids = run_cli("submit", "lr-range", "gpt", "--grid", "width=8,16", "--grid", "depth=1,2", "-d")
    runs = [api.client.get(run_id) for run_id in ids]
    assert [run.name for run in runs[:2]] == ["gpt width=8 depth=1", "gpt width=8 depth=2"]
    assert api.client.list(group=runs[0].group).total == 4

    (
        run_cli("rename", ids[0], "new"),
        run_cli("tag", ids[0], "a", "b"),
        run_cli("note", ids[0], "hm"),
    )
    [again] = run_cli("rerun", ids[0], "--set", "end-lr=1", "-d")
    run_cli("delete", ids[1], "--yes"), run_cli("export", ids[0], "out.json")
    exported = json.loads((tmp_path / "out.json").read_text())["run"]
    assert (exported["name"], exported["tags"], exported["note"]) == ("new", ["a", "b"], "hm")
    assert api.client.get(again).probe["end_lr"] == 1 and api.client.list().total == 4
    run_cli("cancel", "--group", runs[0].group, again)
    assert api.client.list(state="cancelled").total == 4


def test_metrics_count_runs_slots_and_requests(api):
    api.submit(), api.submit(), api.claim()
    text = api.http.get(f"{api.url}/metrics").text
    assert (
        'trainprobe_runs{state="queued"} 1.0' in text
        and 'trainprobe_slots{state="busy"} 1.0' in text
    )
    assert "trainprobe_request_seconds_count" in text
