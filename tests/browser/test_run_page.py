"""A run's page: its advice, its values and the ranges of its charts."""

import pytest
from playwright.sync_api import expect

import trainprobe as tp
from tests.support import eventually
from tests.support.api import rows
from tests.support.browser import button, drawn, sign_in
from tests.support.tracking import RUN
from trainprobe_common.schemas import Metrics


def test_advice_names_the_forms_fields_and_leaves_the_scripts_flags(page, api, tmp_path):
    (script := tmp_path / "fit.py").write_text("raise SystemExit('--data is required')")
    with pytest.raises(tp.WorkloadError) as raised:
        tp.run(script, tp.LrRange())
    advice = {
        "Leave out `--max-seconds`.": "Leave out “Maximum seconds”.",
        "`--budget 2` would do.": "Setting “Budget” to 2 would do.",
        "Give it with --run-steps.": "Give it with “Steps of the real run”.",
        "90 steps, from `--max-steps`.": "90 steps, from --max-steps.",
        "Try `trainprobe exec --lr 1`.": "Try trainprobe exec --lr 1.",
    }
    run_id = api.submit(example=None, source="pass", probe={"kind": "checkup"})
    attempt, note = api.claim(), {"type": "finding", "code": "", "severity": "note"}
    attempt.write(*(note | {"message": text} for text in advice))
    attempt.end("failed", failure={"cause": str(raised.value)})
    child = api.launch(parent=run_id)

    sign_in(page, api.url, f"/runs/{run_id}")
    expect(page.locator(".finding p")).to_have_text(list(advice.values()))
    expect(page.locator(".failure .summary")).to_contain_text(
        "works with no other file. The script's own arguments go in “Script's arguments”."
    )
    expect(page.locator("#children a")).to_have_attribute("href", f"/runs/{child}")
    expect(page.get_by_role("link", name="New run")).to_have_attribute("href", "/new")

    button(page, "Edit").click()
    page.get_by_label("New tags").fill("a, " + "b" * 999)
    button(page, "Save").click()
    expect(page.locator("dialog .problem")).to_have_text(
        "New tags, item 2: it may have at most 200 characters."
    )


def test_one_point_is_a_number_and_a_guards_marks_are_in_view(page, api, node):
    def metric(name, *values):
        steps = list(range(len(values)))
        points = {"steps": steps, "times": steps, "values": values}
        return Metrics(names=[name], counts=[len(values)], **points)

    traces = [
        {"series": "loss", "x": "step", "y": "value"},
        {"series": "guard", "x": "step", "y": "loss", "split": "event", "style": "dots"},
    ]
    axes = {"x": {"title": "step"}, "y": {"title": "", "clip_divergence": True}}
    process = node.start().write(
        metric("loss", *(2 * 0.9**step for step in range(100)), 1e6),
        *(metric(f"test/{number:02}", number) for number in range(14)),
        rows("guard", step=[2, 99], loss=[1.9, 0.01]) | {"text": {"event": ["skipped", "back"]}},
        {"type": "chart", "name": "loss", "chart": {"title": "loss", "traces": traces, **axes}},
    )
    process.send()
    sign_in(page, api.url, f"/runs/{RUN}")
    expect(page.get_by_label("Logged once").locator("dd")).to_have_text(["11", "12", "13"])
    expect(page.locator(".chart h3")).to_have_text(["loss"])
    eventually(lambda: drawn(page, "loss"))
    low, high = page.evaluate("document.querySelector('.plot').layout.yaxis.range")
    assert low < 0.01 and 2 < high < 4
    process.log([1], name="test/13").send()
    expect(page.locator(".chart h3")).to_have_text(["loss", "test/13"])
