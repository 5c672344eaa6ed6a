"""What it costs to probe a script as it is."""

import itertools
import runpy
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

import trainprobe as tp
from benchmarks.speed import Row

STEPS, ROUNDS = 40, 15
WIDTHS = (128, 288)
#: A list for each start of a script, with the CPU time after each of its steps.
starts: list[list[float]] = []
SET_UP = f"""
import argparse, time, torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from benchmarks.speed.scripts import starts

starts.append(clock := [])
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-4)
x = torch.randn({STEPS} * 64, width)
y = x[:, :4].argmax(1)
blocks = (nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(8))
model = nn.Sequential(*blocks, nn.Linear(width, 4))
optimizer = torch.optim.AdamW(model.parameters(), parser.parse_args().lr)

optimizer.register_step_post_hook(lambda *_: clock.append(time.process_time()))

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
    "`get_batch`": f"for step in range({STEPS}): learn(*get_batch())",
    "`get_batch`, fetched ahead": "ahead = get_batch()\n"
    f"for step in range({STEPS}): batch, ahead = ahead, get_batch(); learn(*batch)",
    "its own slices": "for i in range(0, len(x), 64): learn(x[i : i + 64], y[i : i + 64])",
}


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "train.py")
        for width, (source, loop) in itertools.product(WIDTHS, LOOPS.items()):
            file.write_text(f"width = {width}{SET_UP}{loop}")
            pairs = [(_probed_step(file), _own_step(file)) for _ in range(ROUNDS)]
            ratio = statistics.median(probed / own for probed, own in pairs)
            step = 1000 * statistics.median(own for _, own in pairs)
            yield (
                f"a probed step against the script's own, on {source}",
                f"{ratio:.2f}x ({step:.1f} ms steps)",
            )
        file.write_text(f"width = 32{SET_UP}for epoch in range(5):\n    {LOOPS['a DataLoader']}")
        starts.clear()
        tp.run(file, tp.Checkup())
        yield "a script's starts in a checkup", str(len(starts))


def _probed_step(file: Path) -> float:
    tp.run(file, tp.LrRange(steps=STEPS, end_lr=1e-3, early_stop=False))
    return _last_step()


def _own_step(file: Path) -> float:
    with patch("sys.argv", [str(file)]):
        runpy.run_path(str(file))
    return _last_step()


def _last_step() -> float:
    """From update to update in the latest start. A low quantile leaves out other programs' work."""
    return float(np.quantile(np.diff(starts[-1][-STEPS:]), 0.2))
