"""A probe through `trainprobe up`: how soon it starts, and what the trip costs."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch

import trainprobe as tp
from benchmarks.speed import row, seconds
from tests.support import eventually
from tests.support.service import Laptop
from trainprobe.examples import gpt


def measure() -> Iterator[str]:
    cores = torch.get_num_threads()
    with _laptop(cores) as laptop:
        file = laptop.home.parent / "project" / "train.py"
        file.parent.mkdir()
        file.write_text("from trainprobe.examples.gpt import workload\n")
        first = statistics.median(first_point(laptop, str(file), seed) for seed in range(5))
        yield row("submit to first point, on an idle worker", f"{first:.2f} s")
        yield _overhead(laptop, "on every core")
    with _laptop(1) as laptop:
        yield _overhead(laptop, "on one core")


@contextlib.contextmanager
def _laptop(threads: int) -> Iterator[Any]:
    """Its jobs train on this many threads, and so does this process."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    with (
        patch.dict(os.environ, OMP_NUM_THREADS=str(threads)),
        tempfile.TemporaryDirectory() as folder,
        Laptop(Path(folder, "home"), "--no-example", heartbeat_seconds=1) as laptop,
    ):
        yield laptop
    torch.set_num_threads(before)


def _overhead(laptop: Any, how: str) -> str:
    def probe(steps: int) -> tp.LrRange:
        return tp.LrRange(steps=steps, end_lr=1e-3, early_stop=False)

    def submitted() -> None:
        list(laptop.client.stream(laptop.client.submit("gpt", long, cache=False).id))

    wait_until_idle(laptop)
    tp.run(gpt.workload, probe(20))
    long = probe(round(20 * 100 / seconds(lambda: tp.run(gpt.workload, probe(100)))))
    ratios = []
    for _ in range(5):
        wait_until_idle(laptop)
        here = seconds(lambda: tp.run(gpt.workload, long))
        ratios.append(seconds(submitted) / here)
    ratio = statistics.median(ratios)
    return row(
        f"a 20 s probe {how}, through the service against in-process",
        f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} pairs)",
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
