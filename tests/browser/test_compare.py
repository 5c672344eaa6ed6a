"""The Compare page."""

import re
import statistics

import pytest
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import assert_accessible, button, drawn, sign_in
from tests.support.studies import begin
from trainprobe_common.schemas import Metrics


@pytest.fixture
def grid(api, node, page):
    for width, act, loss in ((8, "relu", 3.0), (64, "gelu", 1.0), (512, "relu", 2.0)):
        params = {"net": {"width": width, "act": act}, "depth": 2}
        process = node.start(f"width{width}", name=f"w{width}", params=params, group="grid")
        process.log([0], 9).log([1], loss).end().send()
    sign_in(page, api.url)


def test_a_comparison_overlays_curves_sorts_what_differs_and_can_be_saved(page, api, grid):
    for name in ("w8", "w512"):
        page.get_by_label(f"Select {name}").check()
    page.get_by_role("link", name="Compare 2").click()
    expect(page.locator("#differences th")).to_have_text(["Run", "last loss", "net.width"])
    assert [eventually(lambda n=n: drawn(page, "loss", "y", n)) for n in (0, 1)] == [[9, 3], [9, 2]]
    colours = [drawn(page, "loss", "line", n)["color"] for n in (0, 1)]

    page.goto(f"{api.url}/compare?group=grid&zoom.answer=1_2~")
    assert eventually(lambda: drawn(page, "answer")) == [8, 64, 512]
    assert drawn(page, "answer", "y") == [3, 1, 2]
    eventually(lambda: drawn(page, "loss"))
    assert [drawn(page, "loss", "line", n)["color"] for n in (0, 1)] == colours

    expect(page.locator("#differences a")).to_have_text(["w64", "w512", "w8"])
    page.get_by_role("button", name="last loss").click()
    expect(page.locator("#differences a")).to_have_text(["w8", "w512", "w64"])
    expect(page.locator("#differences mark")).to_have_text("1")
    expect(page.locator("#parallel polyline")).to_have_text(["w8: 3", "w512: 2", "w64: 1"])
    assert_accessible(page)

    page.get_by_role("combobox", name="Plot").select_option("max.loss")
    eventually(lambda: drawn(page, "answer", "y") == [9, 9, 9])
    assert "zoom" not in page.url

    button(page, "Save view").click()
    page.get_by_role("dialog").get_by_label("Name").fill("Widths")
    button(page, "Save").click()
    expect(button(page, "Delete view")).to_be_visible()
    page.goto(api.url)
    page.get_by_label("Saved views").select_option(label="Widths (compare)")
    expect(page.locator("#differences a")).to_have_text(["w8", "w512", "w64"])


def test_the_chart_filter_keeps_the_param_chart_and_says_when_nothing_matches(page, api, grid):
    page.goto(f"{api.url}/compare?group=grid&charts=accuracy")
    expect(page.locator(".charts h3")).to_have_text([re.compile("loss against net")])
    no_match = page.get_by_text("No chart matches the filter.")
    expect(no_match).to_be_visible()
    page.get_by_label("Filter charts").fill("loss")
    expect(page.locator(".charts h3")).to_have_count(2)
    expect(no_match).to_be_hidden()


def test_a_run_can_be_added_by_search_and_updates_after_a_rename_and_a_resume(
    page, api, node, grid
):
    study = begin(api)
    eventually(lambda: api.client.list(parent=study).total)
    page.goto(f"{api.url}/compare?runs=width8")
    expect(page.locator("#legend small")).to_have_text(
        ["track · succeeded", "tune · running", "track · succeeded", "track · succeeded"]
    )
    page.get_by_label("Find runs").fill("gelu")
    expect(page.locator("#legend li")).to_have_count(2)
    page.get_by_label("w64").check()
    api.client.rename("width8", "narrow")
    node.start("width8", resumed=True).log([None], 0.5).end().send()
    expect(page.locator("#differences a")).to_have_text(["narrow", "w64"])
    eventually(lambda: drawn(page, "loss", "y") == [9, 3, 0.5])


def test_the_page_says_when_runs_are_left_out(page, api, grid):
    page.goto(f"{api.url}/compare?runs=width8,{','.join(map(str, range(250)))}")
    expect(page.locator("#notes p")).to_have_text(
        [re.compile("Only the first 200 of 251"), re.compile("no longer exist")]
    )


@pytest.mark.parametrize("path", ["/runs/spiky1", "/compare?runs=spiky1"])
def test_smoothing_gives_the_mean_of_the_real_points_at_any_zoom(page, api, node, path):
    steps = list(range(30_000))
    values = [5 * (step % 10 == 0) for step in steps]  # mean 0.5; mean of min and max 2.5
    points = Metrics(names=["loss"], counts=[len(steps)], steps=steps, times=steps, values=values)
    node.start("spiky1").write(points).end().send()
    sign_in(page, api.url, path)
    page.get_by_label("Smoothing").fill("0.99")
    expect(page.locator("#smoothing")).to_have_text("0.99")

    def mean():
        return statistics.mean(eventually(lambda: drawn(page, "loss", "y", trace=1))[-100:])

    assert mean() == pytest.approx(0.5, abs=0.03)
    zoom = {"xaxis.range[0]": 20_000, "xaxis.range[1]": 20_200}
    page.locator(".plot").evaluate("(plot, zoom) => void Plotly.relayout(plot, zoom)", zoom)
    eventually(lambda: len(drawn(page, "loss")) == 203)
    assert mean() == pytest.approx(0.5, abs=1e-6)


def test_groups_are_the_mean_of_the_real_points_with_a_band(page, api, node):
    steps = list(range(5000))
    for seed, (lr, peak) in enumerate([(0.1, 4), (0.1, 6), (0.2, 20), (0.2, 20)]):
        values = [peak * (step % 10 == 0) for step in steps]  # the mean is peak / 10
        times = [2 * step for step in steps]
        points = Metrics(names=["loss"], counts=[5000], steps=steps, times=times, values=values)
        params = {"lr": lr, "seed": seed}
        node.start(f"seeded{seed}", params=params, group="seeds").write(points).end().send()
    node.start("seeded3", resumed=True).log([5000], float("nan")).end().send()
    node.start("seeded2", resumed=True).log([5001], 2).end().send()
    sign_in(page, api.url, "/compare?group=seeds")
    page.get_by_role("group", name="Group by").get_by_label("lr").check()
    expect(page.locator("#groups > span")).to_have_text(["lr=0.1 (2)", "lr=0.2 (2)"])
    page.locator("[data-chart=loss]").scroll_into_view_if_needed()
    eventually(lambda: drawn(page, "loss", "name") == "lr=0.1 (2)")

    assert drawn(page, "loss", "y")[1:200] == pytest.approx([0.5] * 199)
    band = {round(value, 3) for value in drawn(page, "loss", "y", trace=2)[1:200]}
    assert band == {round(0.5 - statistics.stdev([0.4, 0.6]), 3)}
    assert drawn(page, "loss", trace=4)[-1] == 5001  # still NaN after that run has ended
    assert_accessible(page)

    page.get_by_label("X axis").select_option("seconds")
    eventually(lambda: drawn(page, "loss")[-1] == pytest.approx(2 * 4999))
    assert drawn(page, "loss", "name") == "lr=0.1 (2)"


def test_a_live_comparison_shows_all_differences_and_keeps_its_scroll_and_focus(page, api, node):
    def start(name, value, params):
        names = [f"layer{number:02}" for number in range(50)]
        ones = [1] * len(names)
        points = Metrics(names=names, counts=ones, steps=ones, times=ones, values=[value] * 50)
        return node.start(name, name=name, params=params).write(points)

    first = start("first1", 1, {"lr": "1e-3", "version": "1.1", "seed": 2**62})
    first.log([0, 1], 1).log([0, 1], 5, "tokens").send()
    second = start("second", 2, {"lr": 0.001, "version": "1.10", "seed": 2**62 + 1})
    second.log([0], 1).log([1], float("nan")).end().send()
    sign_in(page, api.url, "/compare?runs=first1,second&charts=loss&x=metric.tokens")
    expect(page.locator("#differences tr:last-child td").nth(1)).to_have_text("NaN")
    expect(page.locator("#differences tr:last-child td").nth(2)).to_have_text("1.10")
    expect(page.locator("#differences tr:last-child td").nth(3)).to_have_text(str(2**62 + 1))
    page.locator("[data-chart=loss]").scroll_into_view_if_needed()
    expect(page.locator(".chart figcaption p").last).to_have_text(
        "Runs with no tokens at these steps are not drawn: second."
    )

    header = page.get_by_role("button", name="last layer39")
    header.focus()
    scrolled = "() => document.querySelector('#differences .table').scrollLeft"
    before = page.evaluate(scrolled)
    first.log([2], 0.5).send()
    expect(page.locator("#differences mark")).to_have_text("0.5000")
    assert page.evaluate(scrolled) == before > 0
    expect(header).to_be_focused()
    page.get_by_label("Filter columns").fill("layer49")
    expect(page.locator("#differences th")).to_have_text(["Run", "last layer49"])


def test_among_many_metrics_the_loss_comes_first_and_any_other_can_be_found(page, api, node):
    names = [*(f"layer{number:02}" for number in range(60)), "val/loss"]
    ones = [1] * len(names)
    points = Metrics(names=names, counts=ones, steps=ones, times=ones, values=[*range(61)])
    node.start("layers").write(points).end().send()
    sign_in(page, api.url, "/runs/layers")
    expect(page.locator(".answer dt").first).to_have_text("val/loss")
    node.start("layers", resumed=True).log([2], 7, "val/loss").end().send()
    expect(page.locator(".answer dd").first).to_have_text("7")
    expect(page.locator(".chart h3")).to_have_text(["val/loss"])  # the others have one point

    page.goto(f"{api.url}/compare?runs=layers")
    expect(page.locator("#more")).to_contain_text("12 of 61 metrics")
    expect(page.locator(".chart h3").first).to_have_text("val/loss")
    expect(page.locator(".chart")).to_have_count(12)
    page.get_by_label("Filter charts").fill("layer59")
    assert eventually(lambda: drawn(page, "layer59", "y")) == [59]


def test_each_of_many_runs_keeps_its_own_line_and_name(page, api, node):
    for number in range(41):
        params = {"lr": 1 / (3 + number), "model": f"net{number}"}
        process = node.start(
            f"many{number:02}", name=f"many{number:02}", group="many", params=params
        )
        process.log([0, 1], number).end().send()
    sign_in(page, api.url, "/compare?group=many")
    expect(page.locator("[data-chart=loss] .js-line")).to_have_count(41)
    assert drawn(page, "loss", "y")[:5] == [0, 0, None, 24, 24]
    assert drawn(page, "loss", "text")[1:4] == ["many00", "many00", "many24"]
    expect(page.locator("#differences td").nth(2)).to_have_text("0.333333")
    expect(page.locator("#plot-param option")).to_have_text(["lr", "model"])

    page.get_by_role("group", name="Group by").get_by_label("model").check()
    swatches = page.locator("#groups .swatch")
    expect(swatches).to_have_count(41)
    assert len(set(swatches.evaluate_all("(all) => all.map((s) => s.style.background)"))) == 41
