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

from benchmarks.speed import row, seconds, server, store_points
from tests.support import ROOT, eventually, free_port
from tests.support.service import COMMAND, Daemon, clean_environment

POINTS, RUNS = 30_000, 100
_PEER = ROOT / "benchmarks/.peers/bin/mlflow"
_MLFLOW = "/api/2.0/mlflow"


def measure() -> Iterator[str]:
    ours, theirs = _trainprobe(), _mlflow()
    for key, what, goal in [
        ("write", f"storing {POINTS:,} points in batches of 1,000", 20),
        ("read", f"reading a {POINTS:,}-point series", 20),
        ("list", f"listing {RUNS} runs", 10),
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
        for number in range(RUNS - 1):
            store_points(team, f"filler{number}", 1)
        return dict(figures) | {
            "write": seconds(lambda: store_points(team, "measured", POINTS)),
            "read": seconds(
                lambda: team.http.get("/api/v1/runs/measured/series?name=loss").json(), 5
            ),
            "list": seconds(lambda: team.http.get(f"/api/v1/runs?limit={RUNS}").json(), 15),
        }


def _mlflow() -> dict[str, float]:
    command = [str(_PEER), "server", "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    quiet = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    with _started(command, dict(os.environ) | quiet, "/health") as (http, figures):

        def post(path: str, **body: object) -> Any:
            return http.post(_MLFLOW + path, json=body).raise_for_status().json()

        def store(count: int) -> str:
            run_id: str = post("/runs/create", experiment_id="0")["run"]["info"]["run_id"]
            for start in range(0, count, 1000):
                now, steps = int(time.time() * 1000), range(start, min(count, start + 1000))
                points = [
                    {"key": "loss", "value": 1 / (1 + n), "timestamp": now, "step": n}
                    for n in steps
                ]
                post("/runs/log-batch", run_id=run_id, metrics=points)
            return run_id

        def read() -> None:
            query = {"run_id": stored[-1], "metric_key": "loss", "max_results": POINTS}
            assert (
                len(http.get(f"{_MLFLOW}/metrics/get-history", params=query).json()["metrics"])
                == POINTS
            )

        stored = [store(1) for _ in range(RUNS - 1)]
        return dict(figures) | {
            "write": seconds(lambda: stored.append(store(POINTS))),
            "read": seconds(read, 3),
            "list": seconds(
                lambda: post("/runs/search", experiment_ids=["0"], max_results=RUNS), 15
            ),
        }
