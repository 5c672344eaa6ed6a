"""Signing in, and following a run while it is live."""

import time

import pytest
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import button, drawn, sign_in
from tests.support.service import Laptop
from tests.support.toys import source_with


@pytest.mark.full
def test_the_link_from_up_opens_on_an_example(page, tmp_path):
    with Laptop(tmp_path / "home") as laptop:
        page.goto(laptop.link)
        expect(page.locator(".plot .scatterlayer path").first).to_be_attached()
        assert "token" not in page.url and page.evaluate("document.cookie") == ""


@pytest.mark.full
def test_a_reload_and_a_dropped_connection_lose_and_repeat_no_point(page, laptop):
    sign_in(page, laptop.url)
    source = source_with("print('<img src=x onerror=alert(1)>')")
    run_id = laptop.submit_source(source, {"pause": 0.05}, {"name": "<b>bold</b>"}, steps=200)
    page.get_by_role("link", name="<b>bold</b>").click()

    eventually(lambda: len(drawn(page, "range")) > 5)
    expect(page.locator("#state")).to_have_text("running")
    page.reload()
    seen = len(eventually(lambda: drawn(page, "range")))
    eventually(lambda: len(drawn(page, "range")) > seen)
    page.route("**/api/**", lambda route: route.abort())
    page.evaluate("window.stop(); document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#notice")).to_contain_text("Reconnecting")
    page.unroute("**/api/**")

    expect(page.locator("#state")).to_have_text("succeeded")
    report = laptop.client.report(run_id)
    expect(page.locator(".summary")).to_have_text(report.summary)
    expect(page.locator(".annotation-text", has_text="suggested")).to_be_visible()
    assert drawn(page, "range") == report.series["range"]["lr"]
    assert page.evaluate("document.querySelector('.plot').layout.xaxis.type") == "log"
    expect(page.locator("#console")).to_have_text("<img src=x onerror=alert(1)>")
    expect(page.locator("#notice")).to_be_hidden()


def test_a_wrong_token_shows_an_error_and_a_valid_link_opens_the_requested_page(page, api):
    page.goto(f"{api.url}/login?next=/docs#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("unknown, revoked or expired")
    page.get_by_label("Token").fill(f" {api.url}{api.http.post('/links').json()['path']}&next=/ ")
    button(page, "Sign in").click()
    expect(page.locator("[data-path='/api/v1/runs/{run_id}/events']")).to_be_visible()


def test_mlflows_link_opens_its_run_and_a_silence_is_shown(new_page, api):
    made = api.http.post(f"{api.url}/api/2.0/mlflow/runs/create", json={"run_name": "quiet"})
    page, run_id = new_page, made.json()["run"]["info"]["run_id"]
    page.clock.install(time=time.time() + 1200)
    sign_in(page, api.url)
    expect(page.get_by_role("row").filter(has_text="quiet")).to_contain_text("silent for 2")
    page.goto("about:blank")
    page.goto(f"{api.url}/#/experiments/0/runs/{run_id}")
    expect(page.locator("#progress")).to_contain_text("silent for 2")
    page.clock.fast_forward("03:00:00")
    expect(page.locator("#progress")).to_contain_text("silent for 3.")
