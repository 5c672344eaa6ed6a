"""The public data, cut into the inputs and targets of the corpus's tasks."""

import gzip
import re
from collections import Counter
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.accuracy.public_data import data_file
from benchmarks.accuracy.sources import Rows, diamonds, fashion, shuffled, signals

LETTERS = " abcdefghijklmnopqrstuvwxyz,.:;\n"
WORDS = 256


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
