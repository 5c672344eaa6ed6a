"""Finding the best of 10,000 runs, beside MLflow's `search_runs`."""

import time
from collections.abc import Iterator
from functools import partial

from playwright.sync_api import sync_playwright

from benchmarks.speed import copy_rows, mlflow, open_page, row, seconds, server, store_runs
from tests.support import need_program
from tests.support.browser import sign_in
from tests.support.service import TOKEN
from trainprobe_client import track

RUNS, PAGE = 10_000, 50
PARAMS = {f"param{number}": number for number in range(50)}
METRICS = {f"metric{number}": 0.5 for number in range(50)}


def measure() -> Iterator[str]:
    with server() as team, sync_playwright() as playwright:
        with track(config=PARAMS, url=team.url, token=TOKEN, exit_seconds=60) as run:
            run.log(METRICS)
        store_runs(team, RUNS, run.id)
        query = {"sort": "min.metric45", "columns": ["params.*", "last.*"], "limit": PAGE}

        def find_best() -> None:
            assert len(team.http.get("/api/v1/runs", params=query).json()["runs"]) == PAGE

        ours = seconds(find_best, 9)
        page = playwright.chromium.launch(executable_path=need_program("chromium")).new_page()
        sign_in(page, team.url)
        address = f"{team.url}/?sort=min.metric45"
        shown = seconds(partial(open_page, page, address, "document.querySelector('td.cell')"), 5)
    theirs = _mlflow()
    what = f"sorting {RUNS:,} runs of {len(PARAMS)} params and {len(METRICS)} metrics by a metric"
    measured = f"{theirs / ours:.1f}x MLflow ({1000 * ours:,.0f} against {1000 * theirs:,.0f} ms)"
    yield row(what, measured)
    yield row("the same, on screen", f"{shown:.2f} s")


def _mlflow() -> float:
    with mlflow.started() as peer:
        run_id, at = mlflow.create_run(peer.http), {"timestamp": int(time.time()), "step": 0}
        params = [{"key": key, "value": str(value)} for key, value in PARAMS.items()]
        metrics = [{"key": key, "value": value} | at for key, value in METRICS.items()]
        mlflow.call(peer.http, "/runs/log-batch", run_id=run_id, params=params, metrics=metrics)
        copy = partial(copy_rows, peer.daemon.log.parent / "mlflow.db", RUNS, "run_uuid", run_id)
        copy("runs")
        copy("params")
        copy("latest_metrics", value="abs(random() / 1e19)")
        search = {"experiment_ids": ["0"], "order_by": ["metrics.metric45"], "max_results": PAGE}

        def find_best() -> None:
            assert len(mlflow.call(peer.http, "/runs/search", **search)["runs"]) == PAGE

        return seconds(find_best, 9)
