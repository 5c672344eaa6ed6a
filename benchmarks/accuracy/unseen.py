"""Twelve set-ups that shaped no rule and no constant. Keep it so: they are the fair test."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

from benchmarks.accuracy.models import Recurrent, Residual, Transformer, conv_bn, mlp, token_loss
from benchmarks.accuracy.sources import Rows, diamonds, fashion, loaders, signals, text
from benchmarks.accuracy.workloads import LR, Workload


def fashion_groups_adamw(batch_size: int = 32) -> Workload:
    stem = nn.Sequential(nn.Conv2d(1, 16, 3, 2), nn.GroupNorm(4, 16), nn.SiLU())
    model = nn.Sequential(stem, mlp(576, 48, 10, activation=nn.SiLU))
    optimizer = optim.AdamW(model.parameters(), LR, weight_decay=0.1)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1000, **data)


def fashion_denoise_adam(batch_size: int = 64) -> Workload:
    def step(model: nn.Module, batch: Rows) -> Tensor:
        images = batch[0].flatten(1)
        return F.mse_loss(model(images + 0.3 * torch.randn_like(images)), images)

    model = mlp(196, 128, 196, activation=nn.GELU)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, step=step, steps=1500, **data)


def fashion_hinge_adadelta(batch_size: int = 64) -> Workload:
    model = mlp(196, 96, 10)
    optimizer = optim.Adadelta(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.multi_margin_loss, steps=2000, **data)


def fashion_large_sgd(batch_size: int = 256) -> Workload:
    model = nn.Sequential(conv_bn(1, 8, 2), mlp(392, 10))
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9, weight_decay=5e-4)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=500, **data)


def signals_deep_sgd(batch_size: int = 64) -> Workload:
    blocks = [Residual(mlp(64, 64), nn.BatchNorm1d(64), nn.ReLU()) for _ in range(3)]
    model = nn.Sequential(mlp(40, 64), *blocks, nn.Linear(64, 10))
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1500, **data)


def signals_conv_rmsprop(batch_size: int = 64) -> Workload:
    convolutions = [nn.Conv1d(1, 16, 5), nn.ELU(), nn.Conv1d(16, 16, 3, 2), nn.ELU()]
    model = nn.Sequential(*convolutions, mlp(272, 10))
    optimizer = optim.RMSprop(model.parameters(), LR, alpha=0.9)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1200, **data)


def signals_wide_adagrad(batch_size: int = 64) -> Workload:
    model = mlp(40, 256, 128, 10)
    optimizer = optim.Adagrad(model.parameters(), LR)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=2000, **data)


def text_gpt_radam(batch_size: int = 16) -> Workload:
    model = Transformer(width=32, depth=1, context=16)
    optimizer = optim.RAdam(model.parameters(), LR)
    data = loaders(text(16), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=1000, **data)


def text_lstm_sgd(batch_size: int = 16) -> Workload:
    model = Recurrent(nn.LSTM, 48)
    optimizer = optim.SGD(model.parameters(), LR)
    data = loaders(text(12), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=1500, **data)


def text_rnn_adamw(batch_size: int = 32) -> Workload:
    model = Recurrent(nn.RNN, 96)
    optimizer = optim.AdamW(model.parameters(), LR)
    data = loaders(text(10), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=1000, **data)


def diamonds_poisson_adam(batch_size: int = 64) -> Workload:
    """The price in hundreds, as a count. The model gives its logarithm."""
    model = mlp(26, 64, 32, 1)
    optimizer = optim.Adam(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, (price / 100).round()), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.poisson_nll_loss, steps=2000, **data)


def diamonds_quantile_sgd(batch_size: int = 128) -> Workload:
    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        error = targets - outputs
        return error.mul(0.9).maximum(error.mul(-0.1)).mean()

    model = mlp(26, 48, 48, 1)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9, nesterov=True)
    x, price = diamonds()
    data = loaders((x, price / 1000), batch_size)
    return dict(model=model, optimizer=optimizer, loss=loss, steps=3000, **data)


WORKLOADS = [
    fashion_groups_adamw,
    fashion_denoise_adam,
    fashion_hinge_adadelta,
    fashion_large_sgd,
    signals_deep_sgd,
    signals_conv_rmsprop,
    signals_wide_adagrad,
    text_gpt_radam,
    text_lstm_sgd,
    text_rnn_adamw,
    diamonds_poisson_adam,
    diamonds_quantile_sgd,
]
