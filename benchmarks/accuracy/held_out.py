"""Twelve more set-ups, to check that a rule holds beyond the fifteen that shaped it."""

import torch.nn.functional as F
from torch import Tensor, nn, optim

from benchmarks.accuracy.models import Recurrent, Residual, Transformer, mlp, token_loss
from benchmarks.accuracy.sources import Rows, diamonds, fashion, loaders, signals, text
from benchmarks.accuracy.workloads import LR, Workload


def fashion_linear_sgd(batch_size: int = 128) -> Workload:
    """Convex, with no momentum."""
    model = mlp(196, 10)
    data = loaders(fashion(), batch_size)
    optimizer = optim.SGD(model.parameters(), LR)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=2000, **data)


def fashion_norm_rmsprop(batch_size: int = 64) -> Workload:
    blocks = [Residual(nn.LayerNorm(64), mlp(64, 64, 64, activation=nn.GELU)) for _ in range(2)]
    model = nn.Sequential(mlp(196, 64), *blocks, nn.Linear(64, 10))
    optimizer = optim.RMSprop(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1000, **data)


def fashion_autoencoder_sgd(batch_size: int = 32) -> Workload:
    """A mean over pixels makes the gradients tiny, and the best rate huge."""

    def step(model: nn.Module, batch: Rows) -> Tensor:
        return F.mse_loss(model(batch[0]).sigmoid(), batch[0].flatten(1))

    model = mlp(196, 64, 16, 64, 196)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    return dict(
        model=model, optimizer=optimizer, step=step, steps=1500, **loaders(fashion(), batch_size)
    )


def fashion_sigmoid_adamax(batch_size: int = 64) -> Workload:
    model = mlp(196, 64, 64, 10, activation=nn.Sigmoid)
    optimizer = optim.Adamax(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1200, **data)


def signals_mlp_adam(batch_size: int = 64) -> Workload:
    model = mlp(40, 128, 128, 10)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1500, **data)


def signals_norm_nadam(batch_size: int = 32) -> Workload:
    def block(fan_in: int) -> nn.Module:
        return nn.Sequential(nn.Conv1d(fan_in, 16, 3, 2, 1), nn.BatchNorm1d(16), nn.ReLU())

    model = nn.Sequential(block(1), block(16), mlp(160, 10))
    optimizer = optim.NAdam(model.parameters(), LR)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=800, **data)


def text_postnorm_adam(batch_size: int = 16) -> Workload:
    model = Transformer(width=48, depth=2, context=12, norm_first=False)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(text(12), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=500, **data)


def text_rnn_sgd(batch_size: int = 32) -> Workload:
    model = Recurrent(nn.RNN, 64)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    data = loaders(text(8), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=1000, **data)


def text_ngram_adamw(batch_size: int = 256) -> Workload:
    model = nn.Sequential(nn.Embedding(128, 8), mlp(32, 128, 128))
    optimizer = optim.AdamW(model.parameters(), LR, weight_decay=0.1)
    before, after = text(4)
    data = loaders((before, after[:, -1]), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1000, **data)


def diamonds_absolute_adam(batch_size: int = 32) -> Workload:
    model = mlp(26, 64, 64, 1)
    optimizer = optim.Adam(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, price / 4000), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.l1_loss, steps=2000, **data)


def diamonds_dollars_sgd(batch_size: int = 64) -> Workload:
    """An unscaled target under SGD: the best rate is tiny."""
    model = mlp(26, 32, 1)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    data = loaders(diamonds(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.mse_loss, steps=2000, **data)


def diamonds_dear_adagrad(batch_size: int = 64) -> Workload:
    model = mlp(26, 48, 48, 1, activation=nn.ELU)
    optimizer = optim.Adagrad(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, (price > 2400).float()), batch_size)
    loss = F.binary_cross_entropy_with_logits
    return dict(model=model, optimizer=optimizer, loss=loss, steps=1500, **data)


WORKLOADS = [
    fashion_linear_sgd,
    fashion_norm_rmsprop,
    fashion_autoencoder_sgd,
    fashion_sigmoid_adamax,
    signals_mlp_adam,
    signals_norm_nadam,
    text_postnorm_adam,
    text_rnn_sgd,
    text_ngram_adamw,
    diamonds_absolute_adam,
    diamonds_dollars_sgd,
    diamonds_dear_adagrad,
]
