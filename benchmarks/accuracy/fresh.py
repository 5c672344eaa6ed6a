"""Twelve set-ups that are kept out of tuning. The benchmarks' pages name the one exception."""

import torch.nn.functional as F
from torch import Tensor, nn, optim

from benchmarks.accuracy.models import Recurrent, Residual, Transformer, conv_bn, mlp, token_loss
from benchmarks.accuracy.sources import Rows, diamonds, fashion, loaders, signals, text
from benchmarks.accuracy.workloads import LR, Workload


def fashion_dropout_adamw(batch_size: int = 64) -> Workload:
    model = nn.Sequential(mlp(196, 192), nn.GELU(), nn.Dropout(0.2), nn.Linear(192, 10))
    optimizer = optim.AdamW(model.parameters(), LR, weight_decay=0.05)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1500, **data)


def fashion_conv_rmsprop(batch_size: int = 32) -> Workload:
    model = nn.Sequential(nn.Conv2d(1, 12, 4, 2), nn.ReLU(), mlp(432, 32, 10))
    optimizer = optim.RMSprop(model.parameters(), LR, momentum=0.5)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1000, **data)


def fashion_smooth_sgd(batch_size: int = 32) -> Workload:
    model = nn.Sequential(conv_bn(1, 12, 2), nn.MaxPool2d(2), mlp(108, 10))
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9, weight_decay=1e-4)
    loss, data = nn.CrossEntropyLoss(label_smoothing=0.1), loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=loss, steps=1000, **data)


def fashion_inpaint_adam(batch_size: int = 64) -> Workload:
    """Predict the lower half of an image from the upper."""

    def step(model: nn.Module, batch: Rows) -> Tensor:
        upper, lower = batch[0].flatten(1).chunk(2, dim=1)
        return F.mse_loss(model(upper), lower)

    model = mlp(98, 96, 96, 98, activation=nn.LeakyReLU)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, step=step, steps=1500, **data)


def signals_residual_adamw(batch_size: int = 64) -> Workload:
    blocks = [Residual(nn.LayerNorm(64), mlp(64, 96, 64)) for _ in range(2)]
    model = nn.Sequential(mlp(40, 64), *blocks, nn.Linear(64, 10))
    optimizer = optim.AdamW(model.parameters(), LR, (0.9, 0.98))
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1000, **data)


def signals_mlp_sgd(batch_size: int = 32) -> Workload:
    model = mlp(40, 96, 96, 10, activation=nn.GELU)
    optimizer = optim.SGD(model.parameters(), LR)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=2500, **data)


def signals_conv_radam(batch_size: int = 32) -> Workload:
    model = nn.Sequential(nn.Conv1d(1, 24, 5, 2), nn.ReLU(), nn.MaxPool1d(3), mlp(144, 48, 10))
    optimizer = optim.RAdam(model.parameters(), LR)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1200, **data)


def text_lstm_adam(batch_size: int = 32) -> Workload:
    model = Recurrent(nn.LSTM, 48)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(text(10), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=800, **data)


def text_gpt_sgd(batch_size: int = 16) -> Workload:
    model = Transformer(width=32, depth=1, context=12)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    data = loaders(text(12), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=1000, **data)


def text_ngram_sgd(batch_size: int = 64) -> Workload:
    model = nn.Sequential(nn.Embedding(128, 16), mlp(80, 96, 128))
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.8, nesterov=True)
    before, after = text(5)
    data = loaders((before, after[:, -1]), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=2500, **data)


def diamonds_huber_rmsprop(batch_size: int = 64) -> Workload:
    model = mlp(26, 48, 48, 1, activation=nn.Tanh)
    optimizer = optim.RMSprop(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, price / 1000), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.huber_loss, steps=2000, **data)


def diamonds_grade_adam(batch_size: int = 128) -> Workload:
    """Which of eight bands the price is in."""
    model = mlp(26, 64, 64, 8)
    optimizer = optim.Adam(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, ((price[:, 0].log() - 5.7) * 1.9).long()), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1500, **data)


WORKLOADS = [
    fashion_dropout_adamw,
    fashion_conv_rmsprop,
    fashion_smooth_sgd,
    fashion_inpaint_adam,
    signals_residual_adamw,
    signals_mlp_sgd,
    signals_conv_radam,
    text_lstm_adam,
    text_gpt_sgd,
    text_ngram_sgd,
    diamonds_huber_rmsprop,
    diamonds_grade_adam,
]
