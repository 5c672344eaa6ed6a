"""Fixtures that drive Chromium. A test fails if its page logs an error or calls another host."""

import re
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import free_port, need_program

expect.set_options(timeout=60_000)
VIEWPORT = {"width": 1280, "height": 1000}
# Chromium itself reports each failed request, and some tests make them fail.
NETWORK_NOISE = re.compile("Failed to load resource|net::ERR_")


@pytest.fixture(scope="package")
def browser():
    # Prefer the headless shell: it has the same engine, and is faster than the full browser.
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # emulation is slow
    program = need_program(*names)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=no_gpu)


@pytest.fixture(scope="package")
def shared_tab(browser):
    """Share one tab and one port, because Chromium compiles Plotly again for each new pair."""
    return browser.new_page(), free_port()


@pytest.fixture
def backend(shared_tab):
    """Use SQLite only, since the pages look the same on PostgreSQL."""
    return {"port": shared_tab[1]}


@pytest.fixture
def page(shared_tab):
    page, port = shared_tab
    page.set_viewport_size(VIEWPORT)
    page.emulate_media(color_scheme="light")
    with fail_on_page_errors(page):
        yield page
        page.route("**", lambda route: route.fulfill(content_type="text/html", body=""))
        page.goto(f"http://127.0.0.1:{port}/blank")
        page.evaluate("localStorage.clear(); sessionStorage.clear()")
        page.unroute_all()
        page.context.clear_cookies()


@pytest.fixture
def new_page(browser):
    """Open a fresh tab, for a test that changes something `page` cannot reset, like the clock."""
    with closing(browser.new_page(viewport=VIEWPORT)) as page, fail_on_page_errors(page):
        yield page


@contextmanager
def fail_on_page_errors(page):
    """Fail if the page throws, logs an error or sends a request to another host."""
    errors, requests = [], []
    listeners = {
        "pageerror": lambda error: errors.append(str(error)),
        "console": lambda line: line.type == "error" and errors.append(line.text),
        "request": lambda request: requests.append(request.url),
    }
    page.set_default_timeout(60_000)
    for event, listener in listeners.items():
        page.on(event, listener)
    yield
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert [text for text in errors if not NETWORK_NOISE.search(text)] == []
    assert [u for u in requests if not re.match(r"http://127\.0\.0\.1:|data:|blob:|file:", u)] == []
