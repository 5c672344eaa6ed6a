"""A probe through `trainprobe up`: how soon it starts, and what the trip costs."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import trainprobe as tp
from benchmarks.speed import row, seconds
from tests.support import eventually
from tests.support.service import Laptop
from trainprobe.examples import gpt


def measure() -> Iterator[str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Laptop(Path(folder, "home"), "--no-example", heartbeat_seconds=1) as laptop,
    ):
        file = Path(folder, "project", "train.py")
        file.parent.mkdir()
        file.write_text("from trainprobe.examples.gpt import workload\n")
        first = statistics.median(first_point(laptop, str(file), seed) for seed in range(5))
        yield row(
            "submit to first point, on an idle worker", f"{first:.2f} s", "under 1 s", first < 1
        )

        def probe(steps: int) -> tp.LrRange:
            return tp.LrRange(steps=steps, end_lr=1e-3, early_stop=False)

        tp.run(gpt.workload, probe(20))
        long = probe(round(20 * 100 / seconds(lambda: tp.run(gpt.workload, probe(100)))))
        ratios = []
        for _ in range(5):
            wait_until_idle(laptop)
            here = seconds(lambda: tp.run(gpt.workload, long))
            there = seconds(
                lambda: list(
                    laptop.client.stream(laptop.client.submit("gpt", long, cache=False).id)
                )
            )
            ratios.append(there / here)
        ratio = statistics.median(ratios)
        yield row(
            "a 20 s probe through the service against in-process",
            f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} pairs)",
            "at most 1.05x",
            ratio <= 1.05,
        )


def first_point(laptop: Any, workload: str, seed: int) -> float:
    """From before the code is packed, to the first row in the run's stream."""
    wait_until_idle(laptop)
    began = time.perf_counter()
    run = laptop.client.submit(workload, tp.LrRange(steps=20), seed=seed)
    arrivals = [
        time.perf_counter() for event in laptop.client.stream(run.id) if event.type == "rows"
    ]
    return arrivals[0] - began


def wait_until_idle(laptop: Any) -> None:
    """Until the next job process has imported torch."""

    def rests() -> bool:
        jobs = laptop.daemon.running("trainprobe_worker.job")
        with contextlib.suppress(psutil.Error):
            return bool(jobs) and jobs[0].cpu_percent(0.5) == 0
        return False

    eventually(rests)
