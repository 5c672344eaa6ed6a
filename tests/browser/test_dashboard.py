"""The dashboard's pages, on a real server. The tests act as the worker."""

import json
import re

import pytest
from playwright.sync_api import expect

import trainprobe as tp
from tests.support import eventually
from tests.support.api import rows
from tests.support.browser import assert_accessible, button, drawn, sign_in
from tests.support.service import TOKEN
from tests.support.toys import toy
from tests.support.tracking import RUN
from trainprobe.reporting import events
from trainprobe_client import track

MARKUP = '<a href="/x"><b>x</b></a><img src=x onerror=alert(1)>%{y}'


def tracked(api, name="run", **options):
    return track(name, url=api.url, token=TOKEN, **options)


def layout(page, chart):
    return page.evaluate("(c) => document.querySelector(`[data-chart='${c}']`).layout", chart)


def test_points_keep_arriving_and_the_zoom_stays_across_a_restart_of_the_server(page, api):
    with tracked(api) as run:
        for step in range(50):
            run.log({"loss": step})
        eventually(lambda: api.client.list().total)
        sign_in(page, api.url, f"/runs/{run.id}")
        eventually(lambda: len(drawn(page, "loss")) == 50)
        box = page.locator(".nsewdrag").bounding_box()
        page.mouse.move(box["x"] + 200, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 500, box["y"] + 102, steps=4)
        page.mouse.up()
        page.wait_for_url(re.compile("zoom"))
        zoom = layout(page, "loss")["xaxis"]["range"]

        api.stop()
        expect(page.locator("#notice")).to_contain_text("Reconnecting")
        run.log({"loss": 50})
        api.start()
        run.log({"loss": 51})
        eventually(lambda: drawn(page, "loss") == list(range(52)))
        assert layout(page, "loss")["xaxis"]["range"] == zoom and zoom[1] < 30
        page.reload()
        eventually(lambda: drawn(page, "loss"))
        assert layout(page, "loss")["xaxis"]["range"] == zoom


def test_a_long_series_shows_its_spike_and_nan_and_zooming_fetches_the_detail(page, api):
    with tracked(api, exit_seconds=60) as run:
        for step in range(100_000):
            run.log({"loss": {54_321: 99, 70_000: float("nan")}.get(step, step % 3)})
    sign_in(page, api.url, f"/runs/{run.id}")
    values = eventually(lambda: drawn(page, "loss", "y"))
    assert 99 in values and len(values) < 6000 and drawn(page, "loss", trace=1) == [70_000]

    zoom = {"xaxis.range[0]": 100, "xaxis.range[1]": 200}
    page.locator(".plot").evaluate("(plot, zoom) => void Plotly.relayout(plot, zoom)", zoom)
    eventually(lambda: drawn(page, "loss") == list(range(99, 202)))
    page.get_by_label("Smoothing").fill("0.9")
    eventually(lambda: 0.5 < (drawn(page, "loss", "y", trace=1) or [0])[-1] < 1.5)
    page.get_by_label("X axis").select_option("seconds")
    eventually(lambda: drawn(page, "loss")[0] == 0 and drawn(page, "loss")[-1] < 60)


def test_the_runs_table_keeps_its_search_and_order_in_the_url(page, api):
    for number in range(52):
        api.submit(name=f"run {number:02}", params={"n": number})
    sign_in(page, api.url)
    names = page.locator("tbody td:nth-child(2) > a:first-child")
    button(page, "Next").click()
    expect(names).to_have_text(["run 01", "run 00"])
    page.get_by_label("Search").fill("n>49")
    button(page, "Run").click()
    page.reload()
    expect(names).to_have_text(["run 50", "run 51"])
    page.get_by_label("Filter by state").select_option("failed")
    expect(page.get_by_text("No runs match.")).to_be_visible()


def test_user_input_is_never_rendered_as_html(page, api):
    with tracked(api, MARKUP, project=MARKUP, tags=[MARKUP], config={MARKUP: MARKUP}) as one:
        for _ in range(2):
            one.log({MARKUP: 1, "__proto__": 1, "constructor": 1})
    with tracked(api, config={MARKUP: "other"}) as other:
        other.log({MARKUP: 2})
    job, attempt = api.submit(name=MARKUP), api.claim()
    axis, trace = {"title": MARKUP}, {"series": "s", "x": "x", "y": "x", "split": "by"}
    chart = {
        "title": MARKUP,
        "x": axis,
        "y": axis,
        "traces": [trace],
        "markers": [{"label": MARKUP, "x": 1}],
    }
    attempt.write(
        rows("s", x=[1, 2]) | {"text": {"by": [MARKUP, "b"]}},
        {"type": "chart", "name": "c", "chart": chart},
        {"type": "console", "text": MARKUP},
        {"type": "finding", "code": MARKUP, "severity": "note", "message": MARKUP},
    )
    sign_in(page, api.url)
    paths = {
        f"/runs/{job}": 1,
        f"/runs/{one.id}": 3,
        f"/compare?runs={one.id},{other.id}": 4,
        "/": 0,
        "/workers": 0,
    }
    for path, charts in paths.items():
        page.goto(api.url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator(".js-plotly-plot")).to_have_count(charts)
        assert (
            page.locator("main b, main img, main a[href='/x'], svg a, tspan[style*=bold]").count()
            == 0
        )


def test_editing_exporting_and_deleting(page, api):
    run = api.client.publish(tp.run(toy(), tp.LrRange()))
    sign_in(page, api.url, f"/runs/{run.id}")
    button(page, "Edit").click()
    for label, text in {"Name": "Better", "New tags": "a, b", "Note": "Why"}.items():
        page.get_by_role("dialog").get_by_label(label).fill(text)
    button(page, "Save").click()
    expect(page.locator("#note")).to_have_text("Why")
    assert (api.client.get(run.id).name, api.client.get(run.id).tags) == ("Better", ["a", "b"])

    for kind, start in {
        "CSV": b"segment,",
        "JSON": b'{"run"',
        "HTML": b"<!doctype",
        "PNG": b"\x89PNG",
    }.items():
        page.get_by_text("Export", exact=True).click()
        with page.expect_download() as download:
            page.get_by_text(kind, exact=True).click()
        assert download.value.path().read_bytes().startswith(start)
    button(page, "Delete").click()
    button(page, "Delete permanently").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()


def test_an_admin_controls_the_queue_and_adds_a_viewer_with_fewer_actions(page, api):
    api.claim(kind="cuda", device="A GPU", memory_gb=80)
    _, second = api.submit(queue="q"), api.submit(queue="q")
    sign_in(page, api.url, "/workers")
    button(page, "Pause").click()
    expect(page.locator("#slots")).to_contain_text("It is paused.")
    button(page, "Move to front").click()
    eventually(lambda: api.client.get(second).waiting.place == 1)

    page.get_by_role("link", name="Account").click()
    button(page, "Add a user").click()
    page.get_by_role("dialog").get_by_label("Name").fill("guest")
    page.get_by_role("dialog").get_by_label("Role").select_option("viewer")
    button(page, "Add").click()
    token = page.locator("dialog pre").inner_text()
    button(page, "Close").click()
    button(page, "Sign out").click()
    page.wait_for_url("**/login")
    sign_in(page, api.url, f"/runs/{second}", token)
    expect(page.locator("#actions > *")).to_have_count(2)


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 375)])
@pytest.mark.full
def test_every_page_is_accessible_and_fits(page, api, theme, width):
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 900})
    report = tp.run(toy(), tp.LrRange(end_lr=0.02))
    setting = events.RecipeSetting(name="lr", value=0.1, reason="Because.", confidence="low")
    report.add(events.Recipe(settings=[setting], code="lr = 0.1", seconds=90))
    report.add(events.Summary(stage="first", text="Done."))
    probe = api.client.publish(report, tags=["t"]).id
    with tracked(api) as run:
        run.log({"loss": 1})
        run.log({"loss": 0.5, "once": 1})
    failed, failure = api.submit(), {"cause": "Why", "traceback": "Where"}
    api.claim(device="NVIDIA H100 80GB HBM3").end("failed", failure=failure)
    for _ in range(2):
        api.submit(name="a_long_name_for_a_run_with_no_spaces_in_it")

    page.goto(f"{api.url}/login")
    assert_accessible(page)
    sign_in(page, api.url)
    pages = {
        "/": "table",
        "/new": "#options input",
        "/workers": "#queue table",
        "/account": "#users table",
    }
    pages |= {
        f"/runs/{probe}": ".main-svg",
        f"/runs/{run.id}": ".main-svg",
        f"/runs/{failed}": ".failure",
    }
    for path, loaded in (
        pages | {f"/compare?runs={probe},{run.id}": "table", "/runs/none": "h1"}
    ).items():
        page.goto(api.url + path)
        page.locator(loaded).first.wait_for(state="attached")
        assert_accessible(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        for control in page.locator("td button").all():
            assert control.evaluate("(b) => b.getBoundingClientRect().right") <= width, path


def test_a_report_draws_without_a_server_as_a_file_and_in_a_notebook(new_page, tmp_path):
    page, report = new_page, tp.run(toy(), tp.LrRange())
    report.summary = "</script><b>x</b>"
    report.save(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert (
        eventually(lambda: drawn(page, "range"))
        == json.loads(report.model_dump_json())["series"]["range"]["lr"]
    )
    expect(page.locator(".summary")).to_have_text(report.summary)

    (tmp_path / "notebook.html").write_text(f"<link rel=icon href=data:,>{report._repr_html_()}")
    page.goto((tmp_path / "notebook.html").as_uri())
    expect(page.frame_locator("iframe").locator(".scatterlayer path").first).to_be_attached()


def test_editing_sends_only_the_fields_that_changed(page, api):
    run_id = api.submit(tags=["one, whole", "old"])
    api.client.cancel(run_id)
    sign_in(page, api.url, f"/runs/{run_id}")
    button(page, "Edit").click()
    api.client.note(run_id, "Saved meanwhile")
    page.get_by_role("dialog").get_by_label("old").uncheck()
    button(page, "Save").click()
    expect(page.locator("#note")).to_have_text("Saved meanwhile")
    assert api.client.get(run_id).tags == ["one, whole"]


def test_a_cancel_that_fails_says_so_and_can_be_tried_again(page, api):
    sign_in(page, api.url, f"/runs/{api.submit()}")
    page.route("**/cancel", lambda route: route.abort(), times=1)
    button(page, "Cancel").click()
    button(page, "Try again").click()
    expect(page.locator("#state")).to_have_text("cancelled")


def test_an_admin_creates_one_token_for_a_user_and_sees_its_owner(page, api):
    api.add_user("guest")
    sign_in(page, api.url, "/account")
    button(page, "New token for guest").click()
    page.get_by_label("Purpose").fill("laptop")
    button(page, "Create").evaluate("(button) => { button.click(); button.click(); }")
    expect(page.locator("dialog pre")).to_be_visible()
    made = [token for token in api.http.get("/tokens").json() if token["label"] == "laptop"]
    assert [token["user"] for token in made] == ["guest"]
    button(page, "Close").click()
    page.get_by_role("row").filter(has_text="laptop").get_by_role("button").click()
    expect(page.get_by_role("dialog")).to_contain_text("guest's token")


def test_a_live_run_shows_its_divergence_and_can_be_ended(page, api, node):
    process = node.start().log([0]).send()
    sign_in(page, api.url, f"/runs/{RUN}")
    button(page, "Cancel").click()
    process.log([1], float("nan")).send()
    button(page, "Stop recording").click()
    expect(page.locator("#state")).to_have_text("cancelled")
    expect(page.locator(".finding.error")).to_contain_text("loss went to NaN at step 1")
    page.goto(api.url)
    expect(page.locator("td .flagged")).to_contain_text("loss went to NaN at step 1")
