"""The library's own overheads."""

import itertools
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import trainprobe as tp
from benchmarks.speed import Row, seconds
from trainprobe.engine.devices import choose_device
from trainprobe.examples import gpt

STEPS = 100


def measure() -> Iterator[Row]:
    commands = {
        "`trainprobe --help`": [str(Path(sys.executable).with_name("trainprobe")), "--help"],
        "`import trainprobe`, with Python's start": [sys.executable, "-c", "import trainprobe"],
    }
    for what, command in commands.items():
        taken = seconds(partial(subprocess.run, command, capture_output=True, check=True), 9)
        yield what, f"{taken:.2f} s"
    yield range_test()


def range_test() -> Row:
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
    return ("a range test against a bare loop", f"{ratio:.2f}x ({step:.0f} ms steps on {device})")
