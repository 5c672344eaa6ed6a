"""A busy team on PostgreSQL. The loggers and viewers are the real client, on the same machine."""

import contextlib
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import Row, server
from tests.support import eventually
from tests.support.backends import Postgres
from tests.support.service import TOKEN
from trainprobe_client import Client, track

RUNS, POINTS_A_SECOND, SECONDS = 50, 100, 60


def measure() -> Iterator[Row]:
    with (
        contextlib.closing(Postgres(durable=True)) as postgres,
        server(database_url=postgres.new_database()) as team,
    ):
        runs = [track(url=team.url, token=TOKEN, exit_seconds=60) for _ in range(RUNS)]
        eventually(lambda: team.client.list().total == RUNS)

        def view(run_id: str) -> list[tuple[float, float]]:
            """Each point's step, and how long after its logging it arrived."""
            seen = []
            with Client(team.url, TOKEN) as client:
                for event in client.stream(run_id):
                    if event.type == "rows" and event.series == "loss":
                        now, numbers = time.time(), event.numbers
                        seen += [
                            (s, now - at)
                            for s, at in zip(numbers["step"], numbers["time"], strict=True)
                        ]
            return seen

        with ThreadPoolExecutor(RUNS) as viewers:
            views = viewers.map(view, [run.id for run in runs])
            began = time.monotonic() + 2
            for step in range(POINTS_A_SECOND * SECONDS):
                time.sleep(max(0, began + step / POINTS_A_SECOND - time.monotonic()))
                for run in runs:
                    run.log({"loss": 1 / (1 + step)})
            for run in runs:
                run.finish()
            seen = list(views)
    whole = all(
        [step for step, _ in points] == list(range(POINTS_A_SECOND * SECONDS)) for points in seen
    )
    slow = statistics.quantiles([delay for points in seen for _, delay in points], n=20)[-1]
    yield (
        f"{RUNS} runs at {POINTS_A_SECOND} points a second, with {RUNS} viewers, for {SECONDS} s",
        f"{'nothing' if whole else 'POINTS'} lost; 95% within {slow:.2f} s",
    )
