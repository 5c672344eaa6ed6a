"""A small convolutional classifier of Fashion-MNIST images."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

HELD_OUT = 1024


def block(fan_in: int, fan_out: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(fan_in, fan_out, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(fan_out), nn.ReLU())


def workload(batch_size: int = 64, width: int = 16) -> dict[str, Any]:
    with np.load(Path(__file__).parent / "data" / "fashion.npz") as file:
        images = torch.tensor(file["images"]).unsqueeze(1) / 255
        classes = torch.tensor(file["classes"]).long()
    train = TensorDataset(images[HELD_OUT:], classes[HELD_OUT:])
    val = TensorDataset(images[:HELD_OUT], classes[:HELD_OUT])
    model = nn.Sequential(
        block(1, width, stride=1),
        block(width, 2 * width, stride=2),
        block(2 * width, 2 * width, stride=2),
        nn.Flatten(),
        nn.Linear(2 * width * 4 * 4, 10),
    )
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), lr=1e-3),
        "train": DataLoader(train, batch_size, shuffle=True, drop_last=True),
        "val": DataLoader(val, 256),
        "loss": nn.functional.cross_entropy,
        "steps": 1000,
    }
