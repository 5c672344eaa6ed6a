"""Logged media, and plotting one metric against another."""

import numpy as np
import plotly.graph_objects as go
from playwright.sync_api import expect

from tests.support import eventually
from tests.support.browser import assert_accessible, button, drawn, sign_in
from tests.support.service import TOKEN
from trainprobe_client import Audio, Histogram, Image, Table, Text, track

MARKUP = "<img src=x onerror=alert(1)><a href='/'>a</a>"


def tracked(api, name, **more):
    return track(name, url=api.url, token=TOKEN, exit_seconds=60, console=False, **more)


def card(page, key):
    found = page.locator(f"[data-media='{key}']")
    found.scroll_into_view_if_needed()
    return found


def test_each_kind_of_media_is_drawn_and_text_is_never_rendered_as_html(page, api):
    rows = [[MARKUP, 10.5], ["cat", 9], ["dog", -1]]
    with tracked(api, "one", config={"applied": {"lr": 0.01, "guard": True}}) as run:
        for step in (10, 20):
            logged = {
                "sample": Image(np.zeros((4, step)), MARKUP),
                "weights": Histogram([0, 0, step], bins=2),
                "errors": Table(rows[: step // 5], ["word", "loss"]),
                "lr": 0.25,
                "uneven": Histogram(counts=[599, 1, 600], edges=[-1, -1e-9, 0, 1]),
                "note": Text(f"{MARKUP} {step}"),
                "sound": Audio(np.zeros(800 * step), 8000),
                "figure": go.Figure(go.Bar(y=[step]), {"title": MARKUP}),
            }
            run.log(logged, step)
    sign_in(page, api.url, f"/runs/{run.id}")

    expect(page.get_by_text("flags lr=0.01 guard=true")).to_be_visible()
    constant = page.locator("[data-chart='lr'].js-plotly-plot")
    assert constant.evaluate("({layout}) => layout.yaxis.range") == [0.125, 0.375]
    expect(card(page, "sample").locator("img")).to_have_js_property("naturalWidth", 20)
    card(page, "sample").get_by_role("slider").fill("0")
    expect(card(page, "sample").locator("img")).to_have_js_property("naturalWidth", 10)
    expect(card(page, "sample")).to_contain_text(f"step 10{MARKUP}")
    expect(card(page, "note").locator("pre")).to_have_text(f"{MARKUP} 20")
    expect(card(page, "sound").locator("audio")).to_have_js_property("duration", 2)
    expect(card(page, "figure").locator(".gtitle")).to_have_text(MARKUP)
    plot = card(page, "weights").locator(".js-plotly-plot")
    assert plot.evaluate("({data}) => [data[0].x, data[1].customdata]") == [[10, 20], [2, 1]]
    bars = card(page, "uneven").locator(".js-plotly-plot").evaluate("({data}) => data[1].x")
    assert max(bars) < 1.1 * min(bars)

    words = card(page, "errors").locator("td:first-child")
    button(page, "loss").click()
    expect(words).to_have_text(["dog", "cat", MARKUP])
    page.get_by_label("Filter rows").fill("loss>0")
    expect(words).to_have_text(["cat", MARKUP])
    page.get_by_label("Filter rows").fill("DO")
    expect(words).to_have_text(["dog"])
    assert_accessible(page)


def test_compared_runs_stand_side_by_side_and_share_an_x_axis(page, api):
    ids = []
    for width, steps in (1, (0, 2, 4)), (2, (0, 2)):
        with tracked(api, f"width {width}") as run:
            for step in steps:
                run.log({"sample": Image(np.zeros((4, 10 * width + step)))}, step)
                run.log({"tokens": 100 * width * step}, step)
            for step in range(3):
                run.log({"loss": 1 / (step + 1)}, step)
        ids.append(run.id)
    sign_in(page, api.url, f"/compare?runs={','.join(ids)}")

    page.get_by_label("X axis").select_option("tokens")
    page.locator("[data-chart='loss']").scroll_into_view_if_needed()
    eventually(lambda: drawn(page, "loss", trace=1) == [0, 200, 400])
    assert drawn(page, "loss") == [0, 100, 200]
    expect(card(page, "sample").locator(".panes p")).to_have_text(["width 1", "width 2 · step 2"])
    card(page, "sample").get_by_role("slider").fill("0")
    for place, width in enumerate((10, 20)):
        image = card(page, "sample").locator("img").nth(place)
        expect(image).to_have_js_property("naturalWidth", width)

    card(page, "sample").get_by_role("slider").focus()
    with tracked(api, "width 1", resume=ids[0]) as run:
        run.log({"mask": Image(np.zeros((4, 4)))}, 5)
    expect(page.locator("[data-media]")).to_have_count(2)
    expect(page.get_by_label("Step of sample")).to_be_focused()
