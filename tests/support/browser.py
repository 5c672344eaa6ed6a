"""Real Chromium, with every page held to a clean console and to its own origin."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT, need, need_program
from tests.support.service import TOKEN

expect.set_options(timeout=60_000)
# Chromium itself reports each failed request, and some tests make them fail.
_NETWORK_NOISE = re.compile("Failed to load resource|net::ERR_")


@pytest.fixture(scope="module")
def browser():
    # The shell is the same engine with no windows, which take most of a whole browser's time.
    program = need_program(
        "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    )
    with sync_playwright() as playwright:
        no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # or it emulates one
        launched = playwright.chromium.launch(executable_path=program, args=no_gpu)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 1000})
    context.set_default_timeout(60_000)
    page, complaints, requests = context.new_page(), [], []
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    context.close()
    assert [text for text in complaints if not _NETWORK_NOISE.search(text)] == []
    assert [u for u in requests if not re.match(r"http://127\.0\.0\.1:|data:|blob:|file:", u)] == []


def sign_in(page, url, path="/", token=TOKEN):
    """Without the form, which has tests of its own."""
    assert page.request.post(f"{url}/api/v1/session", data={"token": token}).ok
    page.goto(url + path)


def assert_accessible(page):
    """No serious or critical violation, by axe-core."""
    script = ROOT / "node_modules/axe-core/axe.min.js"
    need(script.exists(), "needs axe-core: run `npm ci`")
    page.evaluate(script.read_text())
    violations = page.evaluate("axe.run().then((result) => result.violations)")
    serious = [v for v in violations if v["impact"] in ("serious", "critical")]
    assert [(v["id"], [node["html"][:120] for node in v["nodes"][:3]]) for v in serious] == []


def drawn(page, chart, axis="x", trace=0):
    """The values that Plotly has on screen."""
    script = "([c, a, t]) => document.querySelector(`[data-chart='${c}']`)?.data?.[t]?.[a] ?? []"
    return page.evaluate(script, [chart, axis, trace])


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
