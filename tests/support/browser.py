"""Helpers for the tests that drive a browser."""

from tests.support import ROOT, need
from tests.support.service import TOKEN


def sign_in(page, url, path="/", token=TOKEN):
    """Sign in through the API and open `path`. The sign-in form has its own tests."""
    assert page.request.post(f"{url}/api/v1/session", data={"token": token}).ok
    page.goto(url + path)


def assert_accessible(page):
    """Assert that axe-core finds no serious or critical accessibility violation."""
    script = ROOT / "node_modules/axe-core/axe.min.js"
    need(script.exists(), "needs axe-core: run `npm ci`")
    page.evaluate(script.read_text())
    violations = page.evaluate("axe.run({resultTypes: ['violations']}).then((r) => r.violations)")
    serious = [v for v in violations if v["impact"] in ("serious", "critical")]
    assert [(v["id"], [node["html"][:120] for node in v["nodes"][:3]]) for v in serious] == []


def drawn(page, chart, axis="x", trace=0):
    """Return one attribute of a trace that Plotly has drawn: by default, its x values."""
    script = "([c, a, t]) => document.querySelector(`[data-chart='${c}']`)?.data?.[t]?.[a] ?? []"
    return page.evaluate(script, [chart, axis, trace])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
