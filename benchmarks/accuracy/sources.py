"""The public data that the workloads train on, as tensors and loaders."""

import csv
import gzip
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from benchmarks.accuracy.public_data import data_file

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
Rows = tuple[Tensor, ...]


class Table(Dataset[Rows]):
    """Tensors with one row per example, fetched a whole batch at a time."""

    def __init__(self, *columns: Tensor) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: int) -> Rows:
        return tuple(column[row] for column in self.columns)

    def __getitems__(self, rows: list[int]) -> Rows:
        index = torch.tensor(rows)
        return tuple(column[index] for column in self.columns)


def _as_is(batch: Any) -> Any:
    return batch


def loaders(columns: Rows, batch_size: int, held_out: int = 2048) -> dict[str, DataLoader[Rows]]:
    """Train on all rows but the last `held_out`, and validate on those."""
    train = Table(*(column[:-held_out] for column in columns))
    val = Table(*(column[-held_out:] for column in columns))
    return {
        "train": DataLoader(train, batch_size, shuffle=True, drop_last=True, collate_fn=_as_is),
        "val": DataLoader(val, 256, collate_fn=_as_is),
    }


def shuffled(*columns: Tensor) -> Rows:
    order = torch.randperm(len(columns[0]), generator=torch.Generator().manual_seed(0))
    return tuple(column[order] for column in columns)


@cache
def fashion() -> Rows:
    """Fashion-MNIST at 14x14: images in [0, 1] and their classes."""
    file = np.load(data_file("fashion14.npz"))
    return torch.tensor(file["x"]).unsqueeze(1) / 255, torch.tensor(file["y"]).long()


@cache
def signals() -> Rows:
    """MNIST-1D: 40-point signals and their classes."""
    file = np.load(data_file("mnist1d.npz"))
    return torch.tensor(file["x"]).float().unsqueeze(1), torch.tensor(file["y"]).long()


@cache
def text(context: int) -> Rows:
    """Windows of ASCII codes, and the same windows one character later."""
    codes = torch.tensor(list(gzip.decompress(data_file("kjv.txt.gz").read_bytes())))
    windows = codes.unfold(0, context + 1, context)
    return shuffled(windows[:, :-1], windows[:, 1:])


@cache
def verses() -> Rows:
    """The first 16 tokens of each verse that has so many, and its quarter of the text."""
    from transformers import AutoTokenizer

    lines = gzip.decompress(data_file("kjv.txt.gz").read_bytes()).decode().splitlines()
    encoded = AutoTokenizer.from_pretrained(MINILM)(lines, truncation=True, max_length=16)
    tokens = torch.tensor([ids for ids in encoded["input_ids"] if len(ids) == 16])
    return shuffled(tokens, torch.arange(len(tokens)) * 4 // len(tokens))


@cache
def diamonds() -> Rows:
    """26 standardised features of each diamond, and its price in dollars."""
    with gzip.open(data_file("diamonds.csv.gz"), "rt") as file:
        rows = list(csv.DictReader(file))
    numbers = ("carat", "depth", "table", "x", "y", "z")
    features = [[float(row[name]) for row in rows] for name in numbers]
    for name in ("cut", "color", "clarity"):
        levels = sorted({row[name] for row in rows})
        features += [[float(row[name] == level) for row in rows] for level in levels]
    x = torch.tensor(features).T
    x = ((x - x.mean(0)) / x.std(0)).clamp(-6, 6)
    return shuffled(x, torch.tensor([[float(row["price"])] for row in rows]))
