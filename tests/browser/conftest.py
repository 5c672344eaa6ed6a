"""Real Chromium, with every page held to a clean console and to its own origin."""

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
    # The shell is the same engine with no windows, which take much of a whole browser's time.
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    no_gpu = ["--disable-gpu", "--disable-software-rasterizer"]  # or it emulates one
    program = need_program(*names)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=no_gpu)


@pytest.fixture(scope="package")
def kept(browser):
    """One tab and one port for all: Plotly takes seconds to compile for each new pair."""
    return browser.new_page(), free_port()


@pytest.fixture
def backend(kept):
    """SQLite only, since a second database would show nothing new in a browser."""
    return {"port": kept[1]}


@pytest.fixture
def page(kept):
    page, port = kept
    page.set_viewport_size(VIEWPORT)
    page.emulate_media(color_scheme="light")
    with checked(page):
        yield page
        page.route("**", lambda route: route.fulfill(content_type="text/html", body=""))
        page.goto(f"http://127.0.0.1:{port}/blank")
        page.evaluate("localStorage.clear(); sessionStorage.clear()")
        page.unroute_all()
        page.context.clear_cookies()


@pytest.fixture
def new_page(browser):
    """For a test that changes what `page` cannot put back, such as the clock."""
    with closing(browser.new_page(viewport=VIEWPORT)) as page, checked(page):
        yield page


@contextmanager
def checked(page):
    complaints, requests = [], []
    listeners = {
        "pageerror": lambda error: complaints.append(str(error)),
        "console": lambda line: line.type == "error" and complaints.append(line.text),
        "request": lambda request: requests.append(request.url),
    }
    page.set_default_timeout(60_000)
    for event, listener in listeners.items():
        page.on(event, listener)
    yield
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert [text for text in complaints if not NETWORK_NOISE.search(text)] == []
    assert [u for u in requests if not re.match(r"http://127\.0\.0\.1:|data:|blob:|file:", u)] == []
