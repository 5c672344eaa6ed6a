import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from tests.support.api import rows, sqlite_only
from tests.support.studies import points
from trainprobe import Report
from trainprobe_server.store.models import Chunk
from trainprobe_server.store.series import blocks, smoothing


def test_the_stream_and_the_report_agree_across_chunks(api):
    run_id, attempt = api.submit(), api.claim()
    attempt.write(rows(x=list(range(999))), rows(x=[999, 1000], y=["NaN", "-Infinity"]))
    attempt.write(rows(x=list(range(1001, 3500))) | {"text": {"note": ["NaN\0\u2028"] * 2499}})
    attempt.end()

    folded = Report()
    for event in api.client.stream(run_id):
        folded.add(event)
    text = api.http.get(f"/runs/{run_id}/report").text
    stored = json.loads(text, parse_constant=pytest.fail)

    assert stored["series"] == json.loads(folded.model_dump_json())["series"]
    table = Report.model_validate_json(text).series["range"]
    assert table["x"] == list(range(3500)) and table["y"][1000] == -math.inf
    assert table["note"][1000:1002] == ["", "NaN␀\u2028"]


@sqlite_only
def test_a_chart_that_comes_with_a_metrics_first_points_is_kept(api):
    run_id, attempt = api.launch(), api.claim()
    traces = [{"series": name, "x": "step", "y": "value"} for name in ("loss", "guard")]
    chart = {"title": "loss", "x": {"title": "step"}, "y": {"title": ""}, "traces": traces}
    attempt.write(points([1]), {"type": "chart", "name": "loss", "chart": chart}, points([1], "lr"))
    attempt.end()
    charts = api.client.report(run_id).charts
    assert {name: len(each.traces) for name, each in charts.items()} == {"loss": 2, "lr": 1}


def test_rows_that_arrive_one_by_one_share_a_chunk(api):
    api.submit()
    attempt = api.claim()
    for step in range(20):
        attempt.write(rows(x=[step]))
    attempt.end()
    with api.database.read() as session:
        assert session.scalar(select(func.count()).select_from(Chunk)) == 1


def test_a_stream_resumes_after_its_last_event(api):
    run_id, attempt = api.submit(), api.claim()
    attempt.write(*(rows(x=[step]) for step in range(250)), end={"state": "succeeded"})
    text = api.http.get(f"/runs/{run_id}/events?after=1", headers={"Last-Event-ID": "7"}).text
    ids = [int(line[4:]) for line in text.splitlines() if line.startswith("id: ")]
    assert ids == list(range(8, api.client.get(run_id).cursor + 1))


@sqlite_only
def test_a_client_streams_on_across_a_restart_of_the_server(api):
    run_id, attempt = api.submit(), api.claim()
    attempt.write(rows(x=[1]))
    seen = []
    for event in api.client.stream(run_id):
        if event.type == "rows":
            seen += event.numbers["x"]
        if seen == [1]:
            api.stop(), api.start()
            attempt.write(rows(x=[2]), end={"state": "succeeded"})
    assert seen == [1, 2]


@sqlite_only
def test_a_column_cannot_change_its_kind(api):
    api.submit()
    attempt = api.claim()
    attempt.write(rows(x=[1]))
    refused = attempt.write({"type": "rows", "series": "range", "text": {"x": ["a"]}})
    assert refused.status_code == 422 and "`x`" in refused.text


@pytest.mark.parametrize("buckets", [10, 500])
def test_a_view_is_thin_but_keeps_a_spike_and_a_nan(api, buckets):
    run_id, attempt = api.submit(), api.claim()
    loss = [1.0] * 30_000
    loss[12_345], loss[23_456] = 99.0, "NaN"
    attempt.write(rows(step=list(range(30_000)), loss=loss))
    view = api.http.get(f"/runs/{run_id}/view?buckets={buckets}").json()["report"]["series"][
        "range"
    ]
    drawn = dict(zip(view["step"], view["loss"], strict=True))
    assert len(drawn) <= 5 * buckets and drawn[12_345] == 99 and drawn[23_456] == "NaN"


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(1, 20))
def test_thinning_keeps_the_order_the_ends_and_the_extremes(values, buckets):
    y = np.array(values)
    thin = blocks.thin(
        blocks.decode(blocks.encode({"x": np.arange(len(y)) * 1.0, "y": y})), buckets
    )
    assert (np.diff(thin["x"]) > 0).all() and thin["x"][[0, -1]].tolist() == [0, len(y) - 1]
    assert np.isfinite(thin["y"]).all() == np.isfinite(y).all()
    if len(finite := y[np.isfinite(y)]):
        assert {finite.min(), finite.max()} <= set(thin["y"])


@sqlite_only
def test_a_long_heatmap_keeps_whole_steps_and_the_last(api):
    run_id, attempt = api.submit(), api.claim()
    steps = [step for step in range(50_000) for _ in "ab"]
    attempt.write(rows(step=steps) | {"text": {"layer": ["a", "b"] * 50_000}})
    view = api.http.get(f"/runs/{run_id}/view").json()["report"]["series"]["range"]
    assert view["layer"] == ["a", "b"] * 25_000 and view["step"][-2:] == [49_999] * 2


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6) | st.just(math.nan), max_size=40), max_size=4),
    st.floats(0.01, 0.99),
)
def test_the_running_average_agrees_with_a_plain_loop(pieces, decay):
    expected, total, weight = [], 0, 0
    for value in itertools.chain(*pieces):
        if not math.isnan(value):
            total, weight = decay * total + value, decay * weight + 1
        expected.append(math.nan if math.isnan(value) else total / weight)
    found = smoothing.with_average(({"value": np.array(p, float)} for p in pieces), decay)
    averages = [x for block in found for x in block[smoothing.column_name(decay)]]
    assert averages == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_many_runs_curves_come_in_one_answer(api, node):
    node.start("short1").log(range(3)).end().send()
    node.start("longer").log(range(500)).end().send()
    asked = {"id": ["short1", "longer", "missing", "\0"], "buckets": 10}
    curves = api.http.get("/curves", params=asked).json()
    assert {name: each["thinned"] for name, each in curves.items()} == {
        "short1": [],
        "longer": ["loss"],
    }
    view = api.http.get("/runs/longer/view?buckets=10").json()
    assert curves["longer"]["report"] == view["report"]
    assert curves["longer"]["cursor"] == view["run"]["cursor"]
    assert api.http.get("/curves", params={"id": ["short1"] * 201}).status_code == 422
