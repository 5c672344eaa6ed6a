"""Smith et al.'s result on Fashion-MNIST: growing the batch matches decaying the learning rate.

    python -m benchmarks.batch.smith

Every run has 20 epochs. Its ratio of learning rate to batch size falls fivefold after 6, 12 and 18.
The runs differ only in how large the batch may get. The control never lowers that ratio.
"""

import statistics

import torch
import torch.nn.functional as F

from benchmarks.harness import print_table
from benchmarks.workloads.corpus import SEEDS
from benchmarks.workloads.data import Table, fashion
from benchmarks.workloads.layers import mlp
from trainprobe.batching import BatchSizeIncreaser

EPOCHS, HELD_OUT = 20, 10_000
#: The factor, and the largest batch.
RUNS = {"decay": (5, 128), "hybrid": (5, 640), "growth": (5, 5120), "control": (1, 128)}


def train(factor: int, maximum: int, seed: int) -> tuple[float, int]:
    """The held-out accuracy in percent, and the updates that it took."""
    torch.manual_seed(seed)
    images, classes = fashion()
    rows = Table(images[:-HELD_OUT], classes[:-HELD_OUT])
    model = mlp(196, 128, 128, 10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = BatchSizeIncreaser(
        rows,
        optimizer,
        start=128,
        factor=factor,
        first=6,
        interval=6,
        maximum=maximum,
        by="epoch",
        drop_last=True,
        seed=seed,
    )
    updates = 0
    for _ in range(EPOCHS):
        for inputs, targets in map(rows.__getitems__, scheduler):
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
            scheduler.step()
            updates += 1
    with torch.no_grad():
        right = model(images[-HELD_OUT:]).argmax(1) == classes[-HELD_OUT:]
    return 100 * float(right.float().mean()), updates


def row(name: str) -> tuple[object, ...]:
    accuracies, updates = zip(*(train(*RUNS[name], seed) for seed in SEEDS), strict=True)
    return name, updates[0], statistics.mean(accuracies), *accuracies


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table(["run", "updates", "mean accuracy", *(f"seed {s}" for s in SEEDS)], map(row, RUNS))
