"""The server against MLflow's, both on SQLite with one worker, through the same HTTP client."""

import functools
import time
from collections.abc import Iterator

from benchmarks.speed import mlflow, row, seconds, server, store_points
from benchmarks.speed.starting import Started, start
from tests.support.service import COMMAND, TOKEN, clean_environment
from trainprobe_client import track

POINTS, RUNS, WRITES = 30_000, 100, 3
PARAMS = {f"param{number}": number for number in range(20)}
METRICS = {f"metric{number}": 1 / (3 + number) for number in range(10)}


def measure() -> Iterator[str]:
    ours, theirs = _trainprobe(), _mlflow()
    for key, what in [
        ("write", f"storing {POINTS:,} points in batches of 1,000"),
        ("read", f"reading a {POINTS:,}-point series"),
        ("list", f"listing {RUNS} runs with one metric each"),
        ("full", f"listing {RUNS} with {len(PARAMS)} params and {len(METRICS)} metrics each"),
        ("start", "from command to healthy"),
    ]:
        ratio = theirs[key] / ours[key]
        measured = (
            f"{ratio:.1f}x MLflow ({1000 * ours[key]:,.0f} against {1000 * theirs[key]:,.0f} ms)"
        )
        yield row(what, measured)
    memory = f"{ours['memory']:.0f} MiB (MLflow: {theirs['memory']:.0f})"
    yield row("the server's idle memory", memory)


def _at_rest(started: Started) -> dict[str, float]:
    time.sleep(2)
    memory = sum(process.memory_info().rss for process in started.daemon.family()) / 2**20
    return {"start": started.seconds, "memory": memory}


def _trainprobe() -> dict[str, float]:
    with start([*COMMAND, "server"], clean_environment(home="home"), "/healthz") as started:
        figures = _at_rest(started)
    with server() as team:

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
        return figures


def _mlflow() -> dict[str, float]:
    with mlflow.started() as started:
        http, figures = started.http, _at_rest(started)
        call = functools.partial(mlflow.call, http)

        def store(count: int) -> str:
            run_id = mlflow.create_run(http)
            for first in range(0, count, 1000):
                now, steps = int(time.time() * 1000), range(first, min(count, first + 1000))
                points = [
                    {"key": "loss", "value": 1 / (1 + n), "timestamp": now, "step": n}
                    for n in steps
                ]
                call("/runs/log-batch", run_id=run_id, metrics=points)
            return run_id

        def read() -> None:
            query = {"run_id": stored[-1], "metric_key": "loss", "max_results": str(POINTS)}
            assert (
                len(http.get(f"{mlflow.API}/metrics/get-history", params=query).json()["metrics"])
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
        return figures
