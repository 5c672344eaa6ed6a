"""The server against MLflow's, both on SQLite with one worker, through the same HTTP client."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks.speed import post, row, seconds, server, store_points
from tests.support import ROOT, eventually, free_port
from tests.support.service import COMMAND, TOKEN, Daemon, clean_environment
from trainprobe_client import track

POINTS, RUNS, WRITES = 30_000, 100, 3
PARAMS = {f"param{number}": number for number in range(20)}
METRICS = {f"metric{number}": 1 / (3 + number) for number in range(10)}
_PEER = ROOT / "benchmarks/.peers/bin/mlflow"
_MLFLOW = "/api/2.0/mlflow"


def measure() -> Iterator[str]:
    ours, theirs = _trainprobe(), _mlflow()
    for key, what, goal in [
        ("write", f"storing {POINTS:,} points in batches of 1,000", 20),
        ("read", f"reading a {POINTS:,}-point series", 20),
        ("list", f"listing {RUNS} runs with one metric each", 10),
        ("full", f"listing {RUNS} with {len(PARAMS)} params and {len(METRICS)} metrics each", 10),
        ("start", "from command to healthy", 5),
    ]:
        ratio = theirs[key] / ours[key]
        measured = (
            f"{ratio:.1f}x MLflow ({1000 * ours[key]:,.0f} against {1000 * theirs[key]:,.0f} ms)"
        )
        yield row(what, measured, f"{goal}x", ratio >= goal)
    memory = f"{ours['memory']:.0f} MiB (MLflow: {theirs['memory']:.0f})"
    yield row("the server's idle memory", memory, "under 150 MiB", ours["memory"] < 150)


@contextlib.contextmanager
def _started(command: list[str], environment: dict[str, str], health: str) -> Iterator[Any]:
    """The server on a database that it has made before: its client, and its start and memory."""
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300) as http,
    ):

        def is_healthy() -> bool:
            with contextlib.suppress(httpx.TransportError):
                return http.get(health).is_success
            return False

        for is_measured in (False, True):
            began = time.perf_counter()
            daemon = Daemon(
                [*command, "--port", str(port)], environment, Path(folder, "log"), cwd=folder
            )
            try:
                eventually(is_healthy, 300)
                start = time.perf_counter() - began
                if is_measured:
                    time.sleep(2)
                    memory = sum(process.memory_info().rss for process in daemon.family()) / 2**20
                    yield http, {"start": start, "memory": memory}
            finally:
                os.killpg(daemon.process.pid, signal.SIGTERM)
                daemon.stop()


def _trainprobe() -> dict[str, float]:
    with (
        _started([*COMMAND, "server"], clean_environment(home="home"), "/healthz") as (_, figures),
        server() as team,
    ):

        def read() -> None:
            team.http.get("/api/v1/runs/measured0/series?name=loss").raise_for_status().json()

        def list_newest() -> None:
            assert len(team.http.get(f"/api/v1/runs?limit={RUNS}").json()["runs"]) == RUNS

        names = (f"measured{number}" for number in range(WRITES))
        figures["write"] = seconds(lambda: store_points(team, next(names), POINTS), WRITES)
        figures["read"] = seconds(read, 9)
        for number in range(RUNS):
            store_points(team, f"filler{number}", 1)
        figures["list"] = seconds(list_newest, 31)
        for _ in range(RUNS):
            with track(config=PARAMS, url=team.url, token=TOKEN) as run:
                run.log(METRICS)
        figures["full"] = seconds(list_newest, 31)
        return dict(figures)


def _mlflow() -> dict[str, float]:
    command = [str(_PEER), "server", "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    quiet = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    with _started(command, dict(os.environ) | quiet, "/health") as (http, figures):

        def call(path: str, **body: object) -> Any:
            return post(http, _MLFLOW + path, body)

        def store(count: int) -> str:
            created = call("/runs/create", experiment_id="0", start_time=int(time.time() * 1000))
            run_id: str = created["run"]["info"]["run_id"]
            for start in range(0, count, 1000):
                now, steps = int(time.time() * 1000), range(start, min(count, start + 1000))
                points = [
                    {"key": "loss", "value": 1 / (1 + n), "timestamp": now, "step": n}
                    for n in steps
                ]
                call("/runs/log-batch", run_id=run_id, metrics=points)
            return run_id

        def read() -> None:
            query = {"run_id": stored[-1], "metric_key": "loss", "max_results": POINTS}
            assert (
                len(http.get(f"{_MLFLOW}/metrics/get-history", params=query).json()["metrics"])
                == POINTS
            )

        def list_newest() -> None:
            assert len(call("/runs/search", experiment_ids=["0"], max_results=RUNS)["runs"]) == RUNS

        stored: list[str] = []
        figures["write"] = seconds(lambda: stored.append(store(POINTS)), WRITES)
        figures["read"] = seconds(read, 3)
        for _ in range(RUNS):
            store(1)
        figures["list"] = seconds(list_newest, 31)
        params = [{"key": key, "value": str(value)} for key, value in PARAMS.items()]
        metrics = [{"key": k, "value": v, "timestamp": 1, "step": 0} for k, v in METRICS.items()]
        for _ in range(RUNS):
            call("/runs/log-batch", run_id=store(0), params=params, metrics=metrics)
        figures["full"] = seconds(list_newest, 31)
        return dict(figures)
