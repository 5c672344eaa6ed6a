"""The runs table: sorting, searching, grouping and bulk actions."""

import csv
import math
import re

import pytest
from playwright.sync_api import expect

from tests.support.api import bearer
from tests.support.browser import assert_accessible, button, sign_in
from tests.support.service import TOKEN
from trainprobe_server.store.series.metric_names import is_loss, is_main


@pytest.fixture
def sweep(api, node, page):
    """Two learning rates by two seeds. `run 2` has the best min loss, and `run 3` the best last."""
    losses = [(0.6, 0.7), (0.8, 0.9), (0.1, 0.5), (0.3, 0.4)]
    for number, (lowest, last) in enumerate(losses):
        params = {"optimizer": {"lr": [0.1, 0.01][number // 2]}, "seed": number % 2, "depth": 2}
        process = node.start(f"sweep{number}", name=f"run {number}", params=params, project="p")
        process.log([0], lowest, "val/loss").log([1], last, "val/loss").end().send()
    sign_in(page, api.url)
    return page.locator("td.name > a:first-child")


def click(page, name):
    button(page, name).click()


def exported(page, label):
    with page.expect_download() as download:
        page.get_by_role("link", name=label).click()
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def test_the_best_run_is_one_click_away_and_the_view_can_be_saved(page, api, sweep):
    theirs = {"name": "Low lr", "query": "sort=name"}
    api.http.put("/views", json=theirs, headers=bearer(api.add_user("bo")))
    expect(page.locator("th.cell")).to_have_text(["optimizer.lr", "seed", "min val/loss"])
    click(page, "min val/loss")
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
    page.get_by_role("dialog").get_by_label("Name").fill("Low lr")
    click(page, "Save")
    expect(page.get_by_label("Replace the view?")).to_contain_text("bo has saved a view named")
    assert api.http.get("/views").json()[0]["query"] == "sort=name"
    click(page, "Replace")
    expect(page.get_by_role("button", name="Delete view")).to_be_visible()
    page.goto(api.url)
    page.get_by_label("Saved views").select_option(label="Low lr")
    expect(page.locator("tbody tr:first-child td.cell")).to_have_text(["0.01", "0.3000", "0.4000"])


def test_groups_show_the_mean_over_seeds_and_link_to_their_runs(page, node, sweep):
    page.get_by_label("Group by").select_option("params.optimizer.lr")
    expect(page.locator("tbody td")).to_have_text(
        ["0.01", "2 runs", "0.2000 ± 0.141", "0.1", "2 runs", "0.7000 ± 0.141"]
    )
    assert_accessible(page)
    node.start("sweep3", resumed=True).log([2], math.nan, "val/loss").end().send()
    click(page, "min val/loss")
    expect(page.locator("tbody td:last-child")).to_have_text(
        ["0.7000 ± 0.141", "0.2000 ± 0.141 (1 of 2 diverged)"]
    )
    names = ("params.optimizer.lr", "runs", "min.val/loss mean", "min.val/loss diverged")
    assert [[line[name] for name in names] for line in exported(page, "Export groups")] == [
        ["0.1", "2", "0.7", "0"],
        ["0.01", "2", "0.2", "1"],
    ]
    page.get_by_role("link", name="2 runs").first.click()
    expect(sweep).to_have_text(["run 0", "run 1"])


def test_a_live_table_keeps_its_scroll_and_focus_and_sorts_a_score_best_first(
    page, api, node, sweep
):
    live = node.start("livelive", name="live").log([0], 0.9, "top1").send()
    node.start("failing").log([0], 0.1, "top1").log([0], math.nan, "val/loss").end().send()
    columns = ["last.top1", "last.val/loss", *(f"params.unused{n}" for n in range(20))]
    page.goto(f"{api.url}/?column={'&column='.join(columns)}")
    click(page, "last top1")
    cells = page.locator("tbody tr:nth-child(-n + 2) td:is(:nth-child(4), :nth-child(5))")
    expect(cells).to_have_text(["0.9000", "\N{EN DASH}", "0.1000", "NaN"])
    page.get_by_label("Select run 1").check()
    sweep.first.select_text()
    page.get_by_label("Select run 1").focus()
    page.locator("#runs .table").evaluate("(table) => { table.scrollLeft = 300 }")

    live.log([1], 0.95, "top1").send()
    expect(cells.first).to_have_text("0.9500")
    assert page.locator("#runs .table").evaluate("(table) => table.scrollLeft") == 300
    assert page.evaluate("getSelection().toString()") == "live"
    expect(page.get_by_label("Select run 1")).to_be_focused()
    expect(page.get_by_label("Select run 1")).to_be_checked()

    directions = {"valAcc": 1, "mAP": 1, "weighted_f1": 1, "val_bce": -1, "grad_accum": 0}
    script = """async (names) => {
      const { directionOf } = await import("/static/lib/columns.js");
      return names.map((name) => directionOf(`last.${name}`));
    }"""
    assert page.evaluate(script, list(directions)) == list(directions.values())
    assert [-1 if is_loss(n) else is_main(n) for n in directions] == list(directions.values())


def test_the_table_recovers_from_a_sign_in_a_page_past_the_end_and_a_bad_search(page, api, sweep):
    page.goto(f"{api.url}/login")  # stop the table polling, which would redirect too
    page.context.clear_cookies()
    page.goto(f"{api.url}/?q=seed%3D1&page=2")
    expect(page).to_have_url(re.compile("/login.*seed"))
    page.goto(f"{api.url}/login#token={TOKEN}")
    expect(sweep).to_have_text(["run 3", "run 1"])
    expect(page).not_to_have_url(re.compile("page="))

    page.get_by_label("Search").fill("lr<")
    expect(page.locator("#notes")).to_contain_text("lr< is not a comparison")
    expect(sweep).to_have_count(0)
    page.get_by_label("Search").fill("lr<1")
    expect(page.locator("#notes")).to_have_text("No run has lr. Did you mean params.optimizer.lr?")


def test_all_matching_runs_can_be_tagged_exported_cancelled_and_deleted(page, api, node, sweep):
    node.start("running", name="run 4", params={"seed": 1}).send()
    page.get_by_label("Select run 0").check()
    page.get_by_label("Select run 1").check()
    page.get_by_label("Search").fill("seed=1")
    expect(sweep).to_have_count(3)
    expect(page.locator("#selection > span")).to_have_text("1 selected")
    click(page, "Select all 3")
    assert [line["min.val/loss"] for line in exported(page, "Export 3")] == ["", "0.3", "0.8"]

    click(page, "Tag")
    page.get_by_role("dialog").get_by_label("Tags").fill("odd, team=cv,")
    click(page, "Add the tags")
    expect(page.locator(".chip")).to_have_text(["odd", "team=cv"] * 3)
    click(page, "Untag")
    page.get_by_role("dialog").get_by_label("odd").check()
    click(page, "Remove the selected tags")
    expect(page.locator(".chip")).to_have_text(["team=cv"] * 3)
    expect(page.get_by_label("Filter by tag").locator("option")).to_have_text(
        ["Any tag", "team=cv"]
    )
    click(page, "Delete")
    click(page, "Delete permanently")
    expect(page.get_by_role("alert")).to_contain_text(
        "2 succeeded and 1 failed. This run is still running"
    )
    click(page, "Close")
    click(page, "Cancel")
    click(page, "Stop them")
    expect(page.locator("tbody .state")).to_have_text("cancelled")
    assert [run.name for run in api.client.list().runs] == ["run 4", "run 2", "run 0"]
