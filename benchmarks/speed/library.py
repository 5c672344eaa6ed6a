"""The library's own overheads."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import trainprobe as tp
from benchmarks.speed import row, seconds, server
from trainprobe.engine.devices import choose_device
from trainprobe.examples import gpt
from trainprobe.reporting.events import AnyEvent

STEPS, CALLS = 100, 20_000


def measure() -> Iterator[str]:
    commands = {
        "`trainprobe --help`": [str(Path(sys.executable).with_name("trainprobe")), "--help"],
        "`import trainprobe`, with Python's start": [sys.executable, "-c", "import trainprobe"],
    }
    for what, command in commands.items():
        taken = seconds(partial(subprocess.run, command, capture_output=True, check=True), 9)
        yield row(what, f"{taken:.2f} s")
    yield range_test()
    yield _cached_warm_up()
    yield from _log()


def range_test() -> str:
    workload = gpt.workload(width=32)
    model, optimizer = workload["model"], workload["optimizer"]
    device = choose_device("auto", model)
    model.to(device)
    probe = tp.LrRange(steps=STEPS, end_lr=1e-3, early_stop=False)

    def bare() -> None:
        for inputs, targets in itertools.islice(workload["train"], STEPS):
            optimizer.zero_grad()
            (loss := workload["loss"](model(inputs.to(device)), targets.to(device))).backward()
            optimizer.step()
            loss.item()

    pairs = [(seconds(lambda: tp.run(workload, probe)), seconds(bare)) for _ in range(21)]
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    step = 1000 * min(theirs for _, theirs in pairs) / STEPS
    return row(
        "a range test against a bare loop", f"{ratio:.2f}x ({step:.0f} ms steps on {device})"
    )


def _cached_warm_up() -> str:
    def until_warm(cache: str) -> float:
        """From the built workload to the probe's first chart, so making the key counts too."""
        times: dict[str, float] = {}

        def note(event: AnyEvent) -> None:
            times.setdefault(getattr(event, "name", event.type), time.perf_counter())

        tp.run(
            "gpt",
            tp.LrRange(after_steps=500, steps=2),
            params={"width": 32},
            cache=cache,
            on_event=note,
        )
        return times["range"] - times["started"]

    with tempfile.TemporaryDirectory() as cache:
        miss, hit = until_warm(cache), until_warm(cache)
    measured = f"{miss / hit:.0f}x faster ({1000 * hit:.0f} ms against {miss:.1f} s)"
    return row("a cached 500-step warm-up against training it", measured)


def _log() -> Iterator[str]:
    from tests.support.service import TOKEN
    from trainprobe_client import track

    with server() as team:
        for what, value in {"a float": 0.5, "a tensor": torch.ones(())}.items():
            with track(url=team.url, token=TOKEN) as run:
                began = time.perf_counter()
                for _ in range(CALLS):
                    run.log({"loss": value})
                each = 1e6 * (time.perf_counter() - began) / CALLS
            yield row(f"`log` of {what}", f"{each:.1f} µs")
