"""Everyday set-ups at their customary settings, each with the space that its user might tune."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

from benchmarks.workloads import data
from benchmarks.workloads.data import Rows, diamonds, loaders, signals
from benchmarks.workloads.layers import Residual, mlp

Workload = dict[str, Any]
STEPS, HELD_OUT = 800, 1024
_ADAM = {"lr": "log:1e-4..1e-1", "weight_decay": "log:1e-3..1"}
_SGD = {"lr": "log:1e-3..1", "weight_decay": "log:1e-6..1e-2"}
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


def _workload(model: nn.Module, rows: Rows, count: int, batch_size: int, **keys: Any) -> Workload:
    """It trains on `count` rows, by default under AdamW as it comes."""
    columns = tuple(torch.cat([column[:count], column[-HELD_OUT:]]) for column in rows)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    usual = {"optimizer": optim.AdamW(trained, fused=True), "loss": F.cross_entropy}
    usual |= {"model": model, "steps": STEPS, "schedule": "cosine"}
    return usual | loaders(columns, batch_size, HELD_OUT) | keys


def autoencoder(activation: str = "relu") -> Workload:
    images, _ = data.thumbnails()
    model = mlp(49, 12, 49, activation=_ACTIVATIONS[activation])
    return _workload(model, (images, images), 30_000, 32, loss=F.mse_loss, schedule="constant")


def signal_classifier(dropout: float = 0.1) -> Workload:
    model = nn.Sequential(mlp(40, 128), nn.GELU(), nn.Dropout(dropout), nn.Linear(128, 10))
    return _workload(model, signals(), 4000, 64)


def price_regression() -> Workload:
    features, price = diamonds()
    model = nn.Sequential(nn.Linear(26, 48), nn.LayerNorm(48), nn.SiLU(), nn.Linear(48, 1))
    rows = features, price.log() - 8
    return _workload(model, rows, 20_000, 32, loss=F.l1_loss, schedule="linear")


def next_word(size: int = 16) -> Workload:
    pairs, _ = data.words(2)
    model = nn.Sequential(nn.Embedding(data.WORDS, size), nn.Linear(size, data.WORDS))
    return _workload(model, (pairs[:, 0], pairs[:, 1]), 12_000, 64)


def image_sgd(dropout: float = 0.0) -> Workload:
    block = Residual(nn.BatchNorm1d(49), nn.Linear(49, 49), nn.ReLU(), nn.Dropout(dropout))
    model = nn.Sequential(block, nn.Linear(49, 10))
    optimizer = optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=5e-4, fused=True)
    return _workload(model, data.thumbnails(), 2000, 32, optimizer=optimizer)


class _LoRA(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.base(x) + self.up(self.down(x))
        return out


@cache
def _pretrained() -> dict[str, Tensor]:
    """On the images mirrored top to bottom, so that there is something left to learn."""
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        model, (images, classes) = mlp(49, 64, 10), data.thumbnails()
        optimizer = optim.Adam(model.parameters(), 1e-2)
        mirrored = images.view(-1, 7, 7).flip(1)
        for x, y in itertools.islice(zip(mirrored.split(64), classes.split(64), strict=True), 800):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
    return model.state_dict()


def lora(rank: int = 4) -> Workload:
    model: Any = mlp(49, 64, 10).requires_grad_(False)
    model.load_state_dict(_pretrained())
    model[1] = _LoRA(model[1], rank)
    return _workload(model, data.thumbnails(), 4000, 16, schedule="linear", clip=1.0)


def signal_convolution() -> Workload:
    model = nn.Sequential(nn.Conv1d(1, 16, 7, 2), nn.ReLU(), mlp(16 * 17, 10))
    optimizer = optim.SGD(model.parameters(), 0.01, 0.9, fused=True)
    return _workload(model, signals(), 10_000, 32, optimizer=optimizer, schedule="constant")


def text_classifier(dropout: float = 0.0) -> Workload:
    model = nn.Sequential(nn.EmbeddingBag(data.WORDS, 32), nn.Dropout(dropout), nn.Linear(32, 4))
    return _workload(model, data.words(32), 3000, 32)


WORKLOADS: dict[Callable[..., Workload], dict[str, str]] = {
    autoencoder: _ADAM | {"warmup": "0..0.2", "activation": "relu,gelu,tanh"},
    signal_classifier: _ADAM | {"dropout": "0..0.5"},
    price_regression: _ADAM | {"warmup": "0..0.2", "beta2": "0.9..0.999"},
    next_word: _ADAM | {"size": "8,16,32"},
    image_sgd: _SGD | {"beta1": "0.5..0.95", "dropout": "0..0.5"},
    lora: _ADAM | {"warmup": "0..0.2", "rank": "2,4,8,16"},
    signal_convolution: _SGD | {"schedule": "constant,cosine,linear"},
    text_classifier: _ADAM | {"dropout": "0..0.5"},
}
