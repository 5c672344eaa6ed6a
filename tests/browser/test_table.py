"""The runs table, as someone who looks for the best run uses it."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, sign_in


@pytest.fixture
def sweep(api, node, page):
    """Two rates by two seeds. The least loss is `run 2`'s, and the last `run 3`'s."""
    losses = [(0.6, 0.7), (0.8, 0.9), (0.1, 0.5), (0.3, 0.4)]
    for number, (least, last) in enumerate(losses):
        params = {"optimizer": {"lr": [0.1, 0.01][number // 2]}, "seed": number % 2, "depth": 2}
        process = node.start(f"sweep{number}", name=f"run {number}", params=params, project="p")
        process.log([0], least, "val/loss").log([1], last, "val/loss").end().send()
    sign_in(page, api.url)
    return page.locator("td.name > a:first-child")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_the_best_run_is_one_click_away_and_the_view_can_be_saved(page, api, sweep):
    expect(page.locator("th.cell")).to_have_text(["optimizer.lr", "seed", "least val/loss"])
    click(page, "least val/loss")
    expect(sweep).to_have_text(["run 2", "run 3", "run 0", "run 1"])

    click(page, "Columns")
    page.get_by_label("seed", exact=True).uncheck()
    page.get_by_label("Find a column").fill("LOSS")
    page.get_by_label("last val/loss").check()
    assert_accessible(page)
    click(page, "Show")
    click(page, "last val/loss")
    page.get_by_label("Search").fill("optimizer.lr<0.05")
    expect(sweep).to_have_text(["run 3", "run 2"])

    click(page, "Save view")
    page.get_by_role("dialog").get_by_label("Name").fill("Low rates")
    click(page, "Save")
    expect(page.get_by_role("button", name="Delete view")).to_be_visible()
    page.goto(api.url)
    page.get_by_label("Saved views").select_option(label="Low rates")
    expect(page.locator("tbody tr:first-child td.cell")).to_have_text(["0.01", "0.3000", "0.4000"])


def test_a_search_that_is_not_understood_says_why(page, sweep):
    page.get_by_label("Search").fill("lr<")
    expect(page.locator("#notes")).to_contain_text("lr< is no whole test")
    expect(sweep).to_have_count(0)
    page.get_by_label("Search").fill("lr<1")
    expect(page.locator("#notes")).to_have_text("No run has lr. Did you mean params.optimizer.lr?")


def test_groups_show_the_mean_over_seeds_and_lead_to_their_runs(page, sweep):
    page.get_by_label("Group by").select_option("params.optimizer.lr")
    expect(page.locator("tbody td")).to_have_text(
        ["0.01", "2 runs", "0.2000 ± 0.141", "0.1", "2 runs", "0.7000 ± 0.141"]
    )
    assert_accessible(page)
    page.get_by_role("link", name="2 runs").last.click()
    expect(sweep).to_have_text(["run 1", "run 0"])


def test_all_that_match_can_be_tagged_exported_cancelled_and_deleted(page, api, node, sweep):
    node.start("running", name="run 4", params={"seed": 1}).send()
    page.get_by_label("Search").fill("seed=1")
    expect(sweep).to_have_count(3)
    page.get_by_label("Select run 1").check()
    click(page, "Select all 3")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export 3").click()
    lines = csv.DictReader(download.value.path().read_text().splitlines())
    assert [line["min.val/loss"] for line in lines] == ["", "0.3", "0.8"]

    click(page, "Tag")
    page.get_by_role("dialog").get_by_label("Tag").fill("odd, one")
    click(page, "Add the tag")
    expect(page.get_by_role("link", name="odd, one")).to_have_count(3)
    click(page, "Delete")
    click(page, "Delete for good")
    expect(page.get_by_role("alert")).to_contain_text(
        "2 done, and 1 not. This run is still running"
    )
    click(page, "Close")
    click(page, "Cancel")
    click(page, "Stop them")
    expect(page.locator("tbody .state")).to_have_text("cancelled")
    assert [run.name for run in api.client.list().runs] == ["run 4", "run 2", "run 0"]
