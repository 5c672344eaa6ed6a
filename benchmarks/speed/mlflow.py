"""The server beside MLflow's, both on SQLite with one worker, through MLflow's own client."""

import contextlib
import os
import signal
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import httpx
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from benchmarks.speed import Row, copy_rows, post, seconds, server, store_runs
from tests.support import ROOT, eventually, free_port
from tests.support.service import TOKEN, Daemon

CALLS, POINTS, ROUNDS = 200, 30_000, 5
RUNS, COLUMNS, PAGE = 10_000, 50, 50
_VARIABLES = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_TRACKING_TOKEN": TOKEN,
}


def measure() -> Iterator[Row]:
    """The two servers take turns, so that other work on the machine slows both alike."""
    with patch.dict(os.environ, _VARIABLES), server() as team, _mlflow_server() as (url, peer):
        here, there = (_mebibytes(daemon) for daemon in (team.server, peer))
        yield "the server's idle memory", f"{here:.0f} MiB against {there:.0f} MiB"
        clients = MlflowClient(team.url), MlflowClient(url)
        times = defaultdict[str, list[list[float]]](list)
        for _ in range(ROUNDS):
            ours, theirs = map(_tasks, clients)
            for what in ours:
                times[what].append([seconds(ours[what]), seconds(theirs[what])])
        for what, pairs in times.items():
            yield what, _compared(*map(statistics.median, zip(*pairs, strict=True)))
        yield _best_runs(team, clients, peer.log.parent / "mlflow.db")


@contextlib.contextmanager
def _mlflow_server() -> Iterator[tuple[str, Any]]:
    """Start MLflow from the separate environment that `make bench` makes."""
    port = free_port()
    command = [str(ROOT / "benchmarks/.peers/bin/mlflow"), "server", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]

    def is_healthy() -> bool:
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        return False

    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(command, dict(os.environ), Path(folder, "log"), cwd=folder)
        try:
            eventually(is_healthy, 300)
            yield f"http://127.0.0.1:{port}", daemon
        finally:
            os.killpg(daemon.process.pid, signal.SIGTERM)
            daemon.stop()


def _mebibytes(daemon: Any) -> float:
    return float(sum(process.memory_info().rss for process in daemon.family()) / 2**20)


def _compared(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.1f}x as fast ({1000 * ours:,.0f} against {1000 * theirs:,.0f} ms)"


def _tasks(client: Any) -> dict[str, Callable[[], None]]:
    run_id, now = client.create_run("0").info.run_id, int(1000 * time.time())
    points = [Metric("loss", 1 / (1 + step), now + step, step) for step in range(POINTS)]

    def one_at_a_time() -> None:
        for step in range(CALLS):
            client.log_metric(run_id, "one", 1 / (1 + step), step=step)

    def ten_at_a_time() -> None:
        for step in range(CALLS):
            some = [Metric(f"metric{n}", n / (1 + step), now + step, step) for n in range(10)]
            client.log_batch(run_id, some)

    def read() -> None:
        assert len(client.get_metric_history(run_id, "loss")) == POINTS

    return {
        f"{CALLS} calls of `log_metric`": one_at_a_time,
        f"{CALLS} calls of `log_batch`, with 10 metrics each": ten_at_a_time,
        f"`log_batch` of {POINTS:,} points": lambda: client.log_batch(run_id, points),
        f"`get_metric_history` of {POINTS:,} points": read,
    }


def _best_runs(team: Any, clients: tuple[Any, Any], database: Path) -> Row:
    """Time each server's native search route, without a client to parse the answer."""
    ours, theirs = ids = [client.create_run("0").info.run_id for client in clients]
    for client, run_id in zip(clients, ids, strict=True):
        metrics = [Metric(f"metric{number}", 0.5, 1, 0) for number in range(COLUMNS)]
        client.log_batch(run_id, metrics, [Param(f"param{n}", str(n)) for n in range(COLUMNS)])
        client.set_terminated(run_id)
    store_runs(team, RUNS, ours)
    copy = partial(copy_rows, database, RUNS, "run_uuid", theirs)
    copy("runs")
    copy("params")
    copy("latest_metrics", value="abs(random() / 1e19)")

    def here() -> None:
        query = {"sort": "min.metric45", "columns": ["params.*", "last.*"], "limit": PAGE}
        assert len(team.http.get("/api/v1/runs", params=query).json()["runs"]) == PAGE

    def there() -> None:
        search = {"experiment_ids": ["0"], "order_by": ["metrics.metric45"], "max_results": PAGE}
        assert len(post(http, "/api/2.0/mlflow/runs/search", search)["runs"]) == PAGE

    with httpx.Client(base_url=clients[1].tracking_uri) as http:
        what = f"the best {PAGE} of {RUNS:,} runs, with {COLUMNS} params and {COLUMNS} metrics each"
        return what, _compared(seconds(here, 9), seconds(there, 9))
