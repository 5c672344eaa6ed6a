"""How soon things are on screen, in Chromium."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from playwright.sync_api import sync_playwright

from benchmarks.speed import Row, seconds, server, store_points, store_runs
from tests.support import eventually, need_program
from tests.support.browser import sign_in
from tests.support.service import TOKEN
from trainprobe_client import track

# Each point's value is the time at which it was logged.
_NOTE_DELAYS = """() => {
  const plot = document.querySelector(".plot");
  let seen = plot.data[0].y.length;
  window.delays = [];
  plot.on("plotly_afterplot", () => {
    const logged = plot.data[0].y.slice(seen);
    seen += logged.length;
    requestAnimationFrame(() => delays.push(...logged.map((at) => Date.now() / 1000 - at)));
  });
}"""
_SPIKE_IS_DRAWN = """document.querySelector(".scatterlayer path")
  && document.querySelector(".plot").data[0].y.includes(100)"""


def measure() -> Iterator[Row]:
    with server() as team, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need_program("chromium")).new_page()
        sign_in(page, team.url)
        with track(url=team.url, token=TOKEN) as run:
            for _ in range(2):  # a chart needs two points
                run.log({"at": time.time()})
            eventually(lambda: team.client.list().total)
            open_page(page, run.link, "document.querySelector('.plot')?.data?.length")
            page.evaluate(_NOTE_DELAYS)
            for _ in range(150):
                run.log({"at": time.time()})
                time.sleep(0.07)
        delay = 1000 * statistics.median(page.evaluate("delays"))
        yield "from `log` to the screen, median", f"{delay:.0f} ms"

        store_points(team, "million", 1_000_000, spike_at=654_321)
        drawn = seconds(partial(open_page, page, f"{team.url}/runs/million", _SPIKE_IS_DRAWN), 5)
        yield "a run of 1,000,000 points, drawn with its spike", f"{drawn:.2f} s"

        ids = [f"compared{number}" for number in range(200)]
        for run_id in ids:
            store_points(team, run_id, 1000)
        address = f"{team.url}/compare?runs={','.join(ids)}"
        has_all = "document.querySelectorAll('.scatterlayer .js-line').length >= 200"
        compared = seconds(partial(open_page, page, address, has_all), 5)
        yield "200 runs of 1,000 points, compared", f"{compared:.2f} s"

        store_runs(team, 10_000)
        listed = seconds(
            partial(open_page, page, team.url, "document.querySelector('tbody tr')"), 5
        )
        yield "the list, with 10,000 runs", f"{listed:.2f} s"


def open_page(page: Any, url: str, is_ready: str) -> None:
    """Open a page, and wait until the JavaScript expression `is_ready` is true."""
    page.goto(url, wait_until="commit")
    while not page.evaluate(f"Boolean({is_ready})"):
        time.sleep(0.02)
