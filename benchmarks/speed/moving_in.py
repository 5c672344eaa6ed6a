"""MLflow's own client against both servers, and an import beside TensorBoard's own reading."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil

from benchmarks.speed import mlflow, row, seconds, server
from tests.support.service import COMMAND, TOKEN, clean_environment

CALLS, POINTS, ROUNDS = 200, 30_000, 5
EVENTS, TAGS = 1_000_000, 10
_READ = """
import sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
found = EventAccumulator(sys.argv[1], {"scalars": 0}).Reload()
print(sum(len(found.Scalars(tag)) for tag in found.Tags()["scalars"]))
"""


def measure() -> Iterator[str]:
    yield from through_mlflows_client()
    yield from tensorboard_import()


def through_mlflows_client() -> Iterator[str]:
    """The two servers take turns, so that the machine's moods fall on both."""
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_TRACKING_TOKEN": TOKEN}
    with patch.dict(os.environ, variables), server() as team, mlflow.started() as peer:
        from mlflow import MlflowClient

        clients = MlflowClient(team.url), MlflowClient(str(peer.http.base_url))
        taken = defaultdict[str, list[list[float]]](list)
        for _ in range(ROUNDS):
            ours, theirs = map(_tasks, clients)
            for what in ours:
                taken[what].append([seconds(ours[what]), seconds(theirs[what])])
    for what, pairs in taken.items():
        here, there = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
        measured = f"{there / here:.1f}x MLflow ({here:,.0f} against {there:,.0f} ms)"
        yield row(what, measured)


def _tasks(client: Any) -> dict[str, Callable[[], None]]:
    from mlflow.entities import Metric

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


class _Cost(NamedTuple):
    seconds: float
    #: Of the command and the server together.
    processor_seconds: float
    peak_mib: float


def tensorboard_import() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, server() as team:

        def imported(count: int) -> _Cost:
            _write_events(logs := Path(folder, str(count)), count)
            return _run([*COMMAND, "import", str(logs)], f"Added {count:,} points", team)

        small, ours = imported(EVENTS // 5), imported(EVENTS)
        theirs = _run([sys.executable, "-c", _READ, f"{folder}/{EVENTS}"], str(EVENTS), team)
    for clock, here, there in zip(("time", "processor time"), ours, theirs, strict=False):
        measured = f"{here / there:.2f}x TensorBoard's ({here:.0f} against {there:.0f} s)"
        what = f"the {clock} to import {EVENTS:,} points"
        yield row(what, measured)
    measured = (
        f"{ours.peak_mib:.0f} MiB ({small.peak_mib:.0f} for a fifth of the points; "
        f"TensorBoard: {theirs.peak_mib:.0f})"
    )
    yield row("the import's peak memory", measured)


def _write_events(folder: Path, count: int) -> None:
    """One file, with a record for each point as `add_scalar` writes them, without its thread."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    folder.mkdir()
    with (folder / "events.out.tfevents.1700000000.host").open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
        for step, tag in (divmod(number, TAGS) for number in range(count)):
            event = Event(wall_time=1.7e9 + step / 7, step=step)
            event.summary.value.add(tag=f"train/metric{tag}", simple_value=tag / (1 + step))
            writer.write(event.SerializeToString())


def _run(command: list[str], expected: str, team: Any) -> _Cost:
    def processor_seconds() -> float:
        served, own = psutil.Process(team.server.process.pid).cpu_times(), os.times()
        return served.user + served.system + own.children_user + own.children_system

    began, used, peak = time.perf_counter(), processor_seconds(), 0
    environment = clean_environment(url=team.url, token=TOKEN)
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        assert expected in process.stdout.read()
    return _Cost(time.perf_counter() - began, processor_seconds() - used, peak / 2**20)
