"""Tools for the speed groups. Servers are the real commands, started as the tests start them."""

import contextlib
import sqlite3
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

if TYPE_CHECKING:
    import httpx

#: What was measured, and the figure with its baseline.
Row = tuple[str, str]


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median time of `work`."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


@contextlib.contextmanager
def server(**settings: object) -> Iterator[Any]:
    """`trainprobe server`, with the product's own timings in place of the tests' short ones."""
    from tests.support.team import Team  # `make test-gpu` runs without the service

    timings = {"lease_seconds": 30, "heartbeat_seconds": 1, "sweep_seconds": 2}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Team(Path(folder), timings | settings)) as team,
    ):
        yield team


def megabytes_over_idle(team: Any, work: Callable[[], object]) -> float:
    """The server's peak memory during `work`, after a restart so that it reuses no freed memory."""
    import psutil

    team.server.stop()
    team.server = team.start_server()
    team.client.list()
    process, done = psutil.Process(team.server.process.pid), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return (max(sizes) - sizes[0]) / 1e6


def post(http: "httpx.Client", path: str, body: object, token: str | None = None) -> Any:
    """POST with the client's JSON encoder, since httpx's takes as long as the server does."""
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    answer = http.post(path, content=to_json(body), headers=headers, timeout=120)
    return answer.raise_for_status().json()


def store_points(team: Any, run_id: str, count: int, spike_at: int = -1) -> None:
    """Store a finished tracked run with one metric, sent over HTTP in batches of 1,000."""
    segment = post(team.http, "/api/v1/segments", {"run_id": run_id, "id": "only"})
    path = f"/api/v1/runs/{run_id}/attempts/1/events"
    trace = {"series": "loss", "x": "step", "y": "value"}
    chart = {"title": "loss", "x": {"title": "step"}, "y": {"title": ""}, "traces": [trace]}
    for sequence, start in enumerate(range(0, count, 1000), start=1):
        steps = list(range(start, min(count, start + 1000)))
        values = [100 if step == spike_at else 1 / (1 + step) for step in steps]
        numbers = {"step": steps, "time": [time.time()] * len(steps), "value": values}
        events: list[object] = [{"type": "rows", "series": "loss", "numbers": numbers}]
        events += [{"type": "chart", "name": "loss", "chart": chart}] * (sequence == 1)
        end = {"state": "succeeded"} if start + 1000 >= count else None
        body = {"sequence": sequence, "events": events, "end": end}
        post(team.http, path, body, segment["token"])


def store_runs(team: Any, count: int, original: str | None = None) -> None:
    """Store copies of one finished run, each with metrics of its own."""
    if original is None:
        store_points(team, original := "original", 1)
    copy = partial(copy_rows, team.folder / "home/trainprobe.db", count)
    copy("id", original, "runs", name="'run ' || ?1", created_at="created_at + ?1")
    copy("run_id", original, "params")
    copy("run_id", original, "metrics", least="abs(random() / 1e19)")


def copy_rows(file: Path, count: int, key: str, original: str, table: str, **changed: str) -> None:
    """Copy rows in an SQLite file. `changed` has SQL by column, with the copy's number as ?1."""
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
        changed[key] = "'copy' || ?1"
        selected = ", ".join(changed.get(name, f'"{name}"') for name in columns)
        copy = f"INSERT INTO {table} SELECT {selected} FROM {table} WHERE {key} = ?2"
        database.executemany(copy, [(number, original) for number in range(1, count)])
