"""The public data, as the inputs and targets of the corpus's tasks, and loaders for them."""

import csv
import gzip
import re
from collections import Counter
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from benchmarks.workloads.public_data import data_file

LETTERS = " abcdefghijklmnopqrstuvwxyz,.:;\n"
WORDS = 256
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


@cache
def thumbnails() -> Rows:
    """Fashion-MNIST at 7x7, flattened."""
    images, classes = fashion()
    return F.avg_pool2d(images, 2).flatten(1), classes


@cache
def waves() -> Rows:
    curves, classes = signals()
    return curves.flatten(1), classes


@cache
def _bible() -> str:
    return gzip.decompress(data_file("kjv.txt.gz").read_bytes()).decode().lower()


@cache
def letters(context: int, backwards: bool = False) -> Rows:
    """Windows of letters, and the same windows one letter later."""
    codes = torch.tensor([max(0, LETTERS.find(letter)) for letter in _bible()])
    windows = (codes.flip(0) if backwards else codes).unfold(0, context + 1, 3)
    return shuffled(windows[:, :-1], windows[:, 1:])


@cache
def words(context: int) -> tuple[Tensor, Tensor]:
    """Windows of the commonest words, and the quarter of the text that each comes from."""
    text = re.findall("[a-z]+", _bible())
    ranks = {word: rank for rank, (word, _) in enumerate(Counter(text).most_common(WORDS))}
    codes = torch.tensor([ranks[word] for word in text if word in ranks])
    windows = codes.unfold(0, context, max(1, context // 2))
    inputs, quarters = shuffled(windows, torch.arange(len(windows)) * 4 // len(windows))
    return inputs, quarters


@cache
def diamond_cuts() -> Rows:
    """Each diamond's other features, and its cut."""
    features, price = diamonds()
    inputs = torch.cat([features[:, :6], features[:, 11:], price.log() - 8], 1)
    return inputs, features[:, 6:11].argmax(1)


@cache
def teacher() -> Rows:
    """Noisy outputs of a fixed random network, in more rows than most runs read."""
    draws = torch.Generator().manual_seed(0)
    inputs = torch.randn(1_000_000, 12, generator=draws)
    hidden, out = torch.randn(12, 48, generator=draws), torch.randn(48, 4, generator=draws)
    noise = torch.randn(len(inputs), 4, generator=draws)
    return inputs, (inputs @ hidden / 2).tanh() @ out / 5 + noise / 5


@cache
def pixels() -> Rows:
    """The coordinates and the brightness of each pixel of a mosaic of 256 images."""
    mosaic = fashion()[0][:256].view(16, 16, 14, 14).permute(0, 2, 1, 3).reshape(-1, 1)
    axis = torch.linspace(-1, 1, 16 * 14)
    return shuffled(torch.cartesian_prod(axis, axis), mosaic)
