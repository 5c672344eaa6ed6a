"""A probe's page and its HTML export can be understood without the docs."""

import pytest
from playwright.sync_api import expect

import trainprobe as tp
from tests.support.browser import assert_accessible, sign_in
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.labels import Label, of_stage, with_labels
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.trial_curves import TrialCurve, draw_curves

STROKES = "(lines) => lines.map((line) => line.style.stroke)"


#: Pages and exports share their drawing code, so only some tests run on both.
on_page_and_export = pytest.mark.parametrize("open_run", ["page", "export"], indirect=True)


@pytest.fixture
def open_run(request, page, api, tmp_path):
    """Return a function that opens a finished run, whose events `emit` reports."""

    def show(emit, labels=()):
        run_id, attempt, events = api.submit(), api.claim(), []
        emit(Reporter(with_labels(events.append, dict(labels))))
        attempt.write(*(event.model_dump(mode="json") for event in events))
        attempt.end("succeeded")
        if getattr(request, "param", "page") == "page":
            sign_in(page, api.url, f"/runs/{run_id}")
        else:
            api.client.export(run_id, tmp_path / "run.html")
            page.goto((tmp_path / "run.html").as_uri())

    return show


@on_page_and_export
def test_values_have_labels_units_and_help(page, open_run):
    def emit(out):
        out.value("extra_examples", 0.258, "share")
        out.value("step_overhead", 0.00042, "seconds")
        out.value("memory", 2_500_000, "bytes")
        out.within("fit").value("limit", "memory")
        out.within("fit").summary("It fits.")

    extra = {"memory": Label("<b>Memory</b>", "The most.")}
    open_run(emit, {**tp.BatchSearch.labels, **extra, **of_stage("fit", tp.BatchFit.labels)})
    facts = page.locator(".answer .facts")
    expect(facts.locator("dt")).to_have_text(
        ["Extra examples", "Fixed time per step", "<b>Memory</b>"]
    )
    expect(facts.locator("dd")).to_have_text(["26%", "0.42 ms", "2.5 MB"])
    page.locator(".answer summary").click()
    expect(page.get_by_text("What a step takes whatever its batch size.")).to_be_visible()
    expect(page.locator("main")).to_contain_text("Limited by")
    assert_accessible(page)


@on_page_and_export
def test_trials_are_coloured_by_lr_with_a_chart_for_each_length(page, open_run):
    def curves(steps, powers):
        return [TrialCurve(2.0**power, [2 - s / steps for s in range(steps)]) for power in powers]

    groups = {"Long": curves(200, [-8, -4]), "Short": curves(8, range(-16, -3))}
    open_run(lambda out: draw_curves(out, "trials", groups, ""))
    expect(page.locator(".chart h3")).to_have_text(["Long", "Short"])
    long, short = (plot.locator(".scatterlayer .js-line") for plot in page.locator(".plot").all())
    expect(short).to_have_count(13)
    expect(long).to_have_count(2)
    colours = short.evaluate_all(STROKES)
    assert len(set(colours)) == 13
    assert long.evaluate_all(STROKES) == [colours[0], colours[-1]]
    expect(page.locator(".colorbar").first).to_contain_text("peak learning rate")
    expect(page.locator(".colorbar").last).to_contain_text("1.5e-5")


def test_many_lines_keep_their_legend_layers_have_names_and_bytes_have_units(page, open_run):
    def emit(out):
        names = [f"block{number}" for number in range(14)]
        out.rows("all", layer=names, x=[*range(14)], y=[2e8 * number for number in range(14)])
        lines = Trace(series="all", x="x", y="y", split="layer")
        dots = Trace(series="all", x="x", y="layer", style="points")
        x, y = Axis(title="x"), Axis(title="memory", unit="bytes")
        out.chart("lines", Chart(title="Lines", x=x, y=y, traces=[lines]))
        out.chart("dots", Chart(title="Dots", x=x, y=Axis(title="layer"), traces=[dots]))

    open_run(emit)
    lines, dots = (page.locator(f"[data-chart={name}]") for name in ("lines", "dots"))
    expect(lines.locator(".legendtext")).to_have_count(14)
    expect(lines.locator(".ytick").filter(has_text="1.5GB")).to_have_count(1)
    expect(dots.locator(".ytick").filter(has_text="block")).to_have_count(14)
    expect(dots.locator(".scatterlayer .point")).to_have_count(14)


def test_a_zero_lr_is_grey_and_an_empty_chart_has_no_axes(page, open_run):
    def emit(out):
        draw_curves(out, "trials", {"One": [TrialCurve(0, [2, 2]), TrialCurve(0.017, [2, 1])]}, "")
        trace = Trace(series="none", x="x", y="y")
        out.chart(
            "empty", Chart(title="Empty", x=Axis(title="x"), y=Axis(title="y"), traces=[trace])
        )

    open_run(emit)
    expect(page.locator(".colorbar .cbaxis text")).to_have_text(["0.017"])
    untrained, _ = page.locator(".scatterlayer .js-line").evaluate_all(STROKES)
    assert untrained == "rgb(136, 136, 136)"
    expect(page.locator("[data-chart=empty]")).to_have_text("No points")
