"""Runs a tiny checkup on the device that the argument names, and raises if anything goes wrong."""

import sys
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainprobe as tp


def workload(batch_size: int = 16) -> dict[str, Any]:
    """Build a model whose convolution exercises cuDNN, and whose last layer exercises cuBLAS."""
    images = torch.randn(512, 1, 6, 6)
    data = TensorDataset(images, (images.mean((1, 2, 3)) > 0).long())
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), lr=1e-2),
        "train": DataLoader(data, batch_size, shuffle=True),
        "loss": nn.functional.cross_entropy,
        "steps": 200,
    }


def main(device: str) -> None:
    torch.set_num_threads(1)  # one of these runs for each GPU
    checkup = tp.Checkup(max_steps=200, keep_batch_size=True)
    for finding in tp.run(workload, checkup, device=device, cache=False).findings:
        if finding.severity == "error" or finding.code == "stage_failed":
            raise RuntimeError(finding.message)


if __name__ == "__main__":
    main(sys.argv[1])
