"""A real run's shape: hundreds of metrics, one step at a time, for millions of points."""

import contextlib
import functools
import random
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import psycopg

from benchmarks.speed import megabytes_over_idle, mlflow, post, row, server
from tests.support.backends import Postgres
from tests.support.service import COMMAND, TOKEN, clean_environment

NAMES = [f"layer{number // 5}/metric{number % 5}" for number in range(500)]
STEPS, PEER_STEPS, LONG_STEPS, LAYERS = 1000, 50, 10_000, 300


def measure() -> Iterator[str]:
    yield from _one_step_at_a_time()
    yield _postgresql_log()
    yield from _reading_a_long_run()
    yield _viewing_watched_layers()


class _Run:
    """A tracked run, sent as the client sends it."""

    def __init__(self, team: Any, run_id: str) -> None:
        self._http, self._path = team.http, f"/api/v1/runs/{run_id}/attempts/1/events"
        self._token = post(team.http, "/api/v1/segments", {"run_id": run_id, "id": "1"})["token"]
        self._sequence = 0

    def write(self, *events: object, **fields: object) -> None:
        self._sequence += 1
        body = {"sequence": self._sequence, "events": events, "at": time.time()} | fields
        post(self._http, self._path, body, self._token)

    def log(self, steps: range) -> None:
        """Random doubles, which is the worst case for compression."""
        count = len(NAMES) * len(steps)
        points = {
            "counts": [len(steps)] * len(NAMES),
            "steps": [*steps] * len(NAMES),
            "times": [time.time() for _ in steps] * len(NAMES),
            "values": [random.random() for _ in range(count)],
        }
        self.write({"type": "metrics", "names": NAMES} | points)

    def log_each(self, steps: range) -> None:
        for step in steps:
            self.log(range(step, step + 1))

    def end(self) -> None:
        self.write(end={"state": "succeeded"})


def _one_step_at_a_time() -> Iterator[str]:
    """The first step makes the series, and is left out on both sides."""
    with server() as team:
        run, size = _Run(team, "stepwise"), functools.partial(_sqlite_bytes, team)
        empty = size()
        run.log(range(1))
        ours = _cpu_seconds(team.server, lambda: run.log_each(range(1, STEPS + 1))) / STEPS
        run.end()
        bytes_a_point = (size() - empty) / (len(NAMES) * (STEPS + 1))
    with mlflow.started() as peer:
        run_id = mlflow.create_run(peer.http)

        def log(step: int) -> None:
            at = {"timestamp": int(time.time() * 1000), "step": step}
            points = [{"key": name, "value": random.random()} | at for name in NAMES]
            mlflow.call(peer.http, "/runs/log-batch", run_id=run_id, metrics=points)

        log(0)
        theirs = _cpu_seconds(peer.daemon, lambda: [*map(log, range(1, PEER_STEPS + 1))])
        theirs /= PEER_STEPS
    yield row(
        f"server CPU for one step of {len(NAMES)} metrics",
        f"{theirs / ours:.1f}x less than MLflow ({1000 * ours:.1f} against {1000 * theirs:.0f} ms)",
    )
    yield row("SQLite bytes a point", f"{bytes_a_point:.1f}")


def _postgresql_log() -> str:
    with contextlib.closing(Postgres()) as postgres:
        url = postgres.new_database()
        with server(database_url=url) as team, psycopg.connect(url, autocommit=True) as connection:

            def written() -> int:
                [[position]] = connection.execute("SELECT pg_current_wal_insert_lsn() - '0/0'")
                return int(position)

            before, run = written(), _Run(team, "stepwise")
            run.log_each(range(STEPS))
            run.end()
            each = (written() - before) / (len(NAMES) * STEPS)
    return row("PostgreSQL's log for each point", f"{each:.0f} bytes")


def _reading_a_long_run() -> Iterator[str]:
    with server() as team:
        run = _Run(team, "weeklong")
        for start in range(0, LONG_STEPS, 100):
            run.log(range(start, start + 100))
        run.end()
        show = [*COMMAND, "show", "weeklong", "--json"]
        environment = clean_environment(url=team.url, token=TOKEN)
        readers: dict[str, Callable[[], object]] = {
            "the report": functools.partial(_download, team, "weeklong/report"),
            "`trainprobe show --json`": functools.partial(
                subprocess.run, show, env=environment, check=True, capture_output=True
            ),
        }
        for kind in ("csv", "json", "html"):
            path = f"weeklong/export?format={kind}"
            readers[f"an export as {kind.upper()}"] = functools.partial(_download, team, path)
        for what, read in readers.items():
            peak = megabytes_over_idle(team, read)
            yield row(
                f"server memory for {what}, of {len(NAMES) * LONG_STEPS:,} points",
                f"{peak:.0f} MB over idle",
            )


def _viewing_watched_layers() -> str:
    layers, peaks = [f"blocks.{number}.weight" for number in range(LAYERS)], []
    with server() as team:
        for steps in (500, 5000):
            run = _Run(team, f"watched{steps}")
            for start in range(0, steps, 50):
                numbers: dict[str, list[float]] = {
                    name: [random.random() for _ in range(50 * LAYERS)]
                    for name in ("gradient_norm", "weight_norm", "update_ratio")
                }
                numbers["step"] = [step for step in range(start, start + 50) for _ in layers]
                text = {"layer": layers * 50, "state": ["ok"] * (50 * LAYERS)}
                table = {"series": "layers", "numbers": numbers, "text": text}
                run.write({"type": "rows", "stage": "monitor"} | table)
            run.end()
            view = functools.partial(_download, team, f"watched{steps}/view")
            peaks.append(megabytes_over_idle(team, view))
    return row(
        f"server memory for a page of {LAYERS} watched layers, at 5,000 steps against 500",
        f"{peaks[1] / peaks[0]:.1f}x ({peaks[1]:.0f} against {peaks[0]:.0f} MB over idle)",
    )


def _download(team: Any, path: str) -> None:
    with team.http.stream("GET", f"/api/v1/runs/{path}", timeout=600) as answer:
        for _ in answer.raise_for_status().iter_raw():
            pass


def _cpu_seconds(daemon: Any, work: Callable[[], object]) -> float:
    def used() -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in daemon.family()))

    before = used()
    work()
    return used() - before


def _sqlite_bytes(team: Any) -> int:
    """The file's size once its log is written back, with any free pages."""
    with contextlib.closing(sqlite3.connect(team.folder / "home/trainprobe.db")) as database:
        [[size]] = database.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    return int(size)
