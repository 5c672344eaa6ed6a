"""Following a study, and launching its best settings. The test acts as the worker."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, button, drawn, sign_in
from tests.support.studies import begin, work


@pytest.mark.full
def test_a_study_is_followed_continued_and_launched(page, api, tmp_path):
    study = begin(api, own={"x": 0})
    sign_in(page, api.url, f"/runs/{study}")
    expect(page.locator("#progress")).to_contain_text("No worker is connected")
    work(api, study, most=2)
    expect(page.locator("#trials tbody tr")).to_have_count(2)
    work(api, study)
    expect(page.locator(".answer .summary")).to_contain_text("Use x=")
    expect(page.locator(".parallel polyline")).to_have_count(3)
    scores = api.client.report(study).series["candidates"]["score"]
    assert drawn(page, "params.x", "y") == scores
    top = page.evaluate("document.querySelector('[data-chart=progress]').layout.yaxis.range[1]")
    assert top > max(scores)
    assert_accessible(page)

    button(page, "Continue").click()
    page.get_by_role("dialog").get_by_role("button", name="Continue").click()
    expect(page.locator("#state")).to_have_text("running")
    more = work(api, study)
    expect(page.locator("#trials tbody tr")).to_have_count(6 + len(more))
    button(page, "Launch").click()
    button(page, "Add to the queue").click()
    expect(page.locator("h1")).to_have_text("fit #2")
    expect(page.locator("#command")).to_have_text(api.client.report(study).recipe.command)
    page.get_by_role("link", name="its recipe").click()
    expect(page.locator("#children a")).to_have_count(1)
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("#pager")).to_have_text("1 to 2 of 2")

    api.client.export(study, tmp_path / "study.html")
    page.set_viewport_size({"width": 400, "height": 100})  # no chart is near the screen
    page.goto((tmp_path / "study.html").as_uri())
    expect(page.locator("tr:has(td)")).to_have_count(6 + len(more))
    expect(page.locator(".js-plotly-plot")).to_have_count(len(api.client.report(study).charts))
