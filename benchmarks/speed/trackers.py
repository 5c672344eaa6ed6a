"""Logging, and opening a large run, beside Trackio and wandb offline. None reaches the network."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.speed import Row, seconds, server
from benchmarks.speed._logging_loop import WORK
from benchmarks.speed.dashboard import open_page
from tests.support import ROOT, eventually, free_port, need_program
from tests.support.browser import sign_in
from tests.support.service import TOKEN

ROUNDS = 3
#: An environment of their own, which `make bench` makes.
_PEERS = ROOT / "benchmarks/.peers/bin"
_PYTHONS = {"trainprobe_client": sys.executable} | dict.fromkeys(
    ("trackio", "wandb"), str(_PEERS / "python")
)
_OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
_OFFLINE |= {"HF_HUB_DISABLE_TELEMETRY": "1"}
# Once a curve is drawn, it scrolls down to the image.
_IS_DRAWN = """document.querySelector(".scatterlayer path")
  && (document.querySelector(".media").scrollIntoView(), document.querySelector(".media img"))"""


def measure() -> Iterator[Row]:
    """The three take turns, so that other work on the machine slows all alike."""
    with server() as team, tempfile.TemporaryDirectory() as folder:
        variables = os.environ | _OFFLINE | {"TRACKIO_DIR": folder, "WANDB_DIR": folder}
        variables |= {"TRAINPROBE_URL": team.url, "TRAINPROBE_TOKEN": TOKEN}
        log = partial(_log, psutil.Process(team.server.process.pid), variables)
        for work, what in {"metrics": "a step of 100 metrics", "images": "an image"}.items():
            rounds = [[log(name, work) for name in _PYTHONS] for _ in range(ROUNDS)]
            for key, measured in ("inside", "time in the loop"), ("cpu", "CPU"):
                each = (
                    statistics.median(run[key] for run in runs)
                    for runs in zip(*rounds, strict=True)
                )
                yield f"{what}: {measured}", _beside([1000 * time for time in each], "ms")
            on_server = statistics.median(ours["server"] for ours, *_ in rounds)
            yield f"{what}: CPU of trainprobe's server", f"{1000 * on_server:.3g} ms"
        ours, *_ = (log(name, "large") for name in _PYTHONS)
        yield (
            "opening a run of 1,000,000 points and 1,000 images",
            _open(team, ours["id"], variables),
        )


def _log(ours: psutil.Process, variables: dict[str, str], name: str, work: str) -> dict[str, Any]:
    # With -P, this folder's modules hide none of the trackers'.
    command = [_PYTHONS[name], "-P", str(Path(__file__).with_name("_logging_loop.py")), name, work]
    before = sum(ours.cpu_times()[:2])
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    on_server = (sum(ours.cpu_times()[:2]) - before) / WORK[work][0]
    return {"server": on_server, **json.loads(done.stdout.splitlines()[-1])}


def _open(team: Any, run_id: str, variables: dict[str, str]) -> str:
    """Only trainprobe has to show an image. wandb's viewer only prints the binned series."""
    read = [str(_PEERS / "wandb"), "leet", "history", "--keys", "metric*", "--bins", "1000"]
    print_bins = partial(subprocess.run, read, env=variables, capture_output=True, check=True)
    with _trackio_server(variables) as url, sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=need_program("chromium"), args=[only_here]
        )
        page = browser.new_page()
        sign_in(page, team.url)
        ways: list[Callable[[], object]] = [
            partial(open_page, page, f"{team.url}/runs/{run_id}", _IS_DRAWN),
            partial(open_page, page, f"{url}/?project=large", "document.querySelector('canvas')"),
            print_bins,
        ]
        rounds = [[seconds(way) for way in ways] for _ in range(5)]
    return _beside(list(map(statistics.median, zip(*rounds, strict=True))), "s")


@contextlib.contextmanager
def _trackio_server(variables: dict[str, str]) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    show = f"import trackio; trackio.show(open_browser=False, share=False, server_port={port})"

    def answers() -> bool:
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url).is_success
        return False

    command = [_PYTHONS["trackio"], "-c", show]
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(answers)
            yield url
        finally:
            process.kill()


def _beside(figures: list[float], unit: str) -> str:
    ours, trackio, wandb = (f"{each:.3g} {unit}" for each in figures)
    return f"{ours}, against Trackio's {trackio} and wandb's {wandb}"
