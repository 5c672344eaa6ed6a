"""A run's exports contain what its page shows."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.api import rows
from tests.support.browser import button, sign_in

CAUSE = "Out of <b>memory</b>."
RECORD_CANVAS_TEXT = """() => {
  const context = CanvasRenderingContext2D.prototype, plain = context.fillText;
  window.written = [];
  context.fillText = function (...given) { written.push(given[0]); plain.apply(this, given); };
}"""


@pytest.fixture
def failed(api):
    run_id, attempt = api.submit(), api.claim()
    trace = {"series": "curve", "x": "x", "y": "y"}
    chart = {"title": "Curve", "x": {"title": "x"}, "y": {"title": "y"}, "traces": [trace]}
    setting = {"name": "lr", "value": 0.25, "reason": "It won.", "confidence": "low"}
    attempt.write(
        {"type": "summary", "stage": "done", "text": "It fits."},
        {"type": "console", "text": "10%\r100%\n</script>Killed\n"},
        *({"type": "summary", "stage": stage, "text": ""} for stage in ("begun", "later")),
        {"type": "chart", "stage": "begun", "name": "curve", "chart": chart},
        rows("curve", x=[1, 2], y=[3, 4]) | {"stage": "begun"},
        {"type": "summary", "text": "Use 0.25."},
        {"type": "recipe", "settings": [setting], "code": "", "command": "train --lr 0.25"},
    )
    attempt.end("failed", failure={"cause": CAUSE, "traceback": "Where"})
    return run_id


def test_the_page_and_the_html_export_show_how_far_a_failed_run_got(page, api, failed, tmp_path):
    sign_in(page, api.url)
    api.client.export(failed, tmp_path / "run.html")
    for address in (api.client.link(failed), (tmp_path / "run.html").as_uri()):
        page.goto(address)
        expect(page.locator("main")).to_contain_text("failed", ignore_case=True)
        expect(page.locator(".summary")).to_have_text([CAUSE, "Use 0.25."])
        expect(page.locator(".snippet pre")).to_have_text("train --lr 0.25")
        expect(page.locator("#console")).to_have_text("100%\n</script>Killed")
        stages = ["It fits.", "Stopped before it finished.", "Not run."]
        expect(page.locator(".stages span")).to_have_text(stages)


def test_the_png_export_has_the_state_the_cause_and_the_recipe(page, api, failed):
    sign_in(page, api.url, f"/runs/{failed}")
    page.evaluate(RECORD_CANVAS_TEXT)
    page.get_by_text("Export", exact=True).click()
    with page.expect_download() as download:
        button(page, "PNG").click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    written = ["fashion: failed", CAUSE, "Use 0.25.", "lr=0.25", "train --lr 0.25"]
    assert page.evaluate("written") == [*written, "done: It fits.", "100%", "</script>Killed"]


def test_the_first_csv_row_describes_the_run_even_if_it_has_no_points(api, failed):
    def lines(run_id):
        text = api.http.get(f"/runs/{run_id}/export?format=csv").text
        return list(csv.DictReader(text.splitlines(keepends=True)))

    first, second = lines(failed)
    assert (first["y"], first["run_state"], first["run_cause"]) == ("3", "failed", CAUSE)
    assert (first["run_answer"], first["run_stages"]) == ("Use 0.25.", "done: It fits.")
    assert first["run_console"].endswith("Killed\n")
    assert first["run_recipe"] == "lr=0.25: It won.\ntrain --lr 0.25"
    assert (second["y"], second["run_state"]) == ("4", "")
    [only] = lines(api.client.cancel(api.launch()).id)
    assert (only["run_state"], only["run_command"]) == ("cancelled", "python train.py")
