"""How often the noise scale's 95% interval holds the closed form, over 100 seeds.

    python -m benchmarks.batch.coverage

For least squares on d unit Gaussian inputs, a unit away from the right weights, the noise scale
is (d + 1) + d * label_noise**2.
"""

import math
import statistics
from typing import Any

import torch
from torch import nn

import trainprobe as tp
from benchmarks.harness import print_table
from trainprobe.options.noise_scale import NoiseScale

DIMENSIONS, BATCH_SIZE, BATCHES = 20, 64, 500


def least_squares(label_noise: float) -> dict[str, Any]:
    inputs = torch.randn(BATCHES * BATCH_SIZE, DIMENSIONS)
    targets = inputs[:, :1] + label_noise * torch.randn(len(inputs), 1)
    model = nn.Linear(DIMENSIONS, 1, bias=False)
    nn.init.zeros_(model.weight)
    return {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.01),
        "train": list(zip(inputs.split(BATCH_SIZE), targets.split(BATCH_SIZE), strict=True)),
        "loss": nn.MSELoss(),
    }


def interval(label_noise: float, seed: int) -> tuple[float, float, float]:
    """Its two ends, and the batches that it took."""
    probe, params = NoiseScale(after_steps=0), {"label_noise": label_noise}
    values = tp.run(least_squares, probe, seed=seed, params=params, device="cpu").values
    low, high = float(values["noise_scale_low"] or 0), float(values["noise_scale_high"] or math.inf)
    return low, high, float(values["batches"] or 0)


def row(label_noise: float) -> tuple[float, int, float]:
    truth = DIMENSIONS + 1 + DIMENSIONS * label_noise**2
    found = [interval(label_noise, seed) for seed in range(100)]
    covered = sum(low <= truth <= high for low, high, _ in found)
    return truth, covered, statistics.median(batches for *_, batches in found)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table(["noise scale", "intervals that hold it", "median batches"], map(row, (0, 2, 5)))
