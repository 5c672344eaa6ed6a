"""What it costs to probe a script as it is."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import trainprobe as tp
from benchmarks.speed import Row

STEPS, ROUNDS = 200, 3
#: For steps of about 10 ms, and for 100 MB of weights.
WIDTH, WIDE = 256, 1792
SET_UP = """
import argparse, os, resource, time, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

log = os.open(LOG, os.O_WRONLY | os.O_APPEND)
os.write(log, b"start\\n")
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-4)
x = torch.randn(STEPS * 64, width)
y = x[:, :4].argmax(1)
blocks = (nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(8))
model = nn.Sequential(*blocks, nn.Linear(width, 4))
optimizer = torch.optim.AdamW(model.parameters(), parser.parse_args().lr)

def note(*_):
    os.write(log, b"%f %d\\n" % (time.perf_counter(), resource.getrusage(0).ru_maxrss))

optimizer.register_step_post_hook(note)

def get_batch():
    rows = torch.randint(len(x), (64,))
    return x[rows], y[rows]

def learn(inputs, targets):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()
    loss.item()
"""
LOOPS = {
    "a DataLoader": "for batch in DataLoader(TensorDataset(x, y), 64, True): learn(*batch)",
    "`get_batch`": "for step in range(STEPS): learn(*get_batch())",
    "`get_batch`, fetched ahead": "ahead = get_batch()\n"
    "for step in range(STEPS): batch, ahead = ahead, get_batch(); learn(*batch)",
    "its own slices": "for i in range(0, len(x), 64): learn(x[i : i + 64], y[i : i + 64])",
}


def measure() -> Iterator[Row]:
    # /dev/shm is the one place in which a probed script's writes are real.
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.NamedTemporaryFile(dir="/dev/shm") as log,
    ):
        file = Path(folder, "train.py")

        def write(loop: str, width: int, steps: int) -> None:
            file.write_text(f"width, STEPS, LOG = {width}, {steps}, {log.name!r}{SET_UP}{loop}")

        def logged(work: Callable[[], object]) -> list[str]:
            Path(log.name).write_text("")
            work()
            return Path(log.name).read_text().splitlines()

        def pair(steps: int, **options: object) -> list[NDArray[np.float64]]:
            """Probed and bare: each step's time, and the peak memory by then."""
            probe = tp.LrRange.model_validate(
                {"steps": steps, "end_lr": 1e-3, "early_stop": False} | options
            )
            works = partial(tp.run, file, probe), partial(subprocess.run, [sys.executable, file])
            return [np.loadtxt(logged(work)[-steps:]) for work in works]

        for source, loop in LOOPS.items():
            write(loop, WIDTH, STEPS)
            # A low quantile leaves out other programs' work.
            times = [
                [np.quantile(np.diff(t[:, 0]), 0.2) for t in pair(STEPS)] for _ in range(ROUNDS)
            ]
            ratio = statistics.median(probed / bare for probed, bare in times)
            step = 1000 * statistics.median(bare for _, bare in times)
            yield f"a probed step against a bare one, on {source}", f"{ratio:.2f}x ({step:.1f} ms)"
        write(LOOPS["a DataLoader"], WIDE, 8)
        for place in ("auto", "disk"):
            probed, bare = (each[-1, 1] for each in pair(8, snapshot=place))
            yield (
                f"its peak memory, with snapshot={place}",
                f"{probed / bare:.2f}x ({bare / 1e3:.0f} MB)",
            )
        write(f"for epoch in range(5):\n    {LOOPS['a DataLoader']}", 32, 40)
        starts = logged(partial(tp.run, file, tp.Checkup(budget=0.5))).count("start")
        yield "a script's starts in a checkup", str(starts)
