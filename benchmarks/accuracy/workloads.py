"""Fifteen small training set-ups whose best learning rate is known from a full sweep.

Each function is a workload factory. The learning rate that a
factory gives its optimizer is a placeholder and says nothing about the answer.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

from benchmarks.accuracy.models import Recurrent, Residual, Transformer, conv_bn, mlp, token_loss
from benchmarks.accuracy.sources import (
    MINILM,
    Rows,
    diamonds,
    fashion,
    loaders,
    signals,
    text,
    verses,
)

Workload = dict[str, Any]
LR = 1e-3


def fashion_mlp_sgd(batch_size: int = 64) -> Workload:
    model = mlp(196, 128, 128, 10)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=3000, **data)


def fashion_cnn_adam(batch_size: int = 32) -> Workload:
    model = nn.Sequential(conv_bn(1, 8, 2), conv_bn(8, 16, 2), nn.Dropout(0.1), mlp(256, 10))
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1200, **data)


def fashion_resnet_sgd(batch_size: int = 32) -> Workload:
    block = Residual(conv_bn(16, 16), conv_bn(16, 16))
    model = nn.Sequential(conv_bn(1, 8, 2), conv_bn(8, 16, 2), block, mlp(256, 10))
    optimizer = optim.SGD(model.parameters(), LR, 0.9, weight_decay=5e-4, nesterov=True)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=800, **data)


def fashion_vae_adam(batch_size: int = 64) -> Workload:
    """A custom step, and a loss that is summed over pixels."""

    def step(model: nn.ModuleDict, batch: Rows) -> Tensor:
        images = batch[0].flatten(1)
        mean, log_var = model["encoder"](images).chunk(2, dim=1)
        logits = model["decoder"](mean + torch.randn_like(mean) * (log_var / 2).exp())
        error = F.binary_cross_entropy_with_logits(logits, images, reduction="sum")
        divergence: Tensor = (mean**2 + log_var.exp() - 1 - log_var).sum() / 2
        return (error + divergence) / len(images)

    model = nn.ModuleDict({"encoder": mlp(196, 64, 16), "decoder": mlp(8, 64, 196)})
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, step=step, steps=1500, **data)


def fashion_deep_adamw(batch_size: int = 64) -> Workload:
    """Eight layers with no normalisation: the loss sits on a plateau at first."""
    model = mlp(196, *[48] * 7, 10)
    optimizer = optim.AdamW(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=1500, **data)


def text_gpt_adamw(batch_size: int = 16) -> Workload:
    model = Transformer(width=32, depth=2, context=16)
    optimizer = optim.AdamW(model.parameters(), LR, (0.9, 0.95), weight_decay=0.1)
    data = loaders(text(16), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=800, **data)


def text_lstm_rmsprop(batch_size: int = 16) -> Workload:
    model = Recurrent(nn.LSTM, 64)
    optimizer = optim.RMSprop(model.parameters(), LR)
    data = loaders(text(16), batch_size)
    return dict(model=model, optimizer=optimizer, loss=token_loss, steps=1000, **data)


def text_ngram_adagrad(batch_size: int = 128) -> Workload:
    model = nn.Sequential(nn.Embedding(128, 12), mlp(72, 96, 128, activation=nn.Tanh))
    optimizer = optim.Adagrad(model.parameters(), LR)
    before, after = text(6)
    data = loaders((before, after[:, -1]), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=2000, **data)


def diamonds_dollars_adam(batch_size: int = 128) -> Workload:
    """An unscaled target: the loss starts near 3e7."""
    model = mlp(26, 64, 64, 1)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(diamonds(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.mse_loss, steps=2000, **data)


def diamonds_log_sgd(batch_size: int = 64) -> Workload:
    """Plain SGD on a squared error: the best rate lies close to the one that blows up."""
    model = mlp(26, 64, 1)
    optimizer = optim.SGD(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, price.log() - 7.8), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.mse_loss, steps=4000, **data)


def diamonds_nll_adamw(batch_size: int = 128) -> Workload:
    """A Gaussian likelihood: the loss crosses zero and ends negative."""

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        mean, log_std = outputs.chunk(2, dim=1)
        return (log_std + ((targets - mean) / log_std.exp()) ** 2 / 2).mean()

    model = mlp(26, 64, 64, 2, activation=nn.SiLU)
    optimizer = optim.AdamW(model.parameters(), LR)
    x, price = diamonds()
    data = loaders((x, price.log() - 7.8), batch_size)
    return dict(model=model, optimizer=optimizer, loss=loss, steps=2000, **data)


def signals_conv_sgd(batch_size: int = 64) -> Workload:
    model = nn.Sequential(
        nn.Conv1d(1, 16, 5, 2, 1), nn.ReLU(), nn.Conv1d(16, 16, 3, 2, 1), nn.ReLU(), mlp(160, 10)
    )
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    data = loaders(signals(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=2000, **data)


def fashion_raw_sgd(batch_size: int = 64) -> Workload:
    """Pixels left at 0 to 255: the best rate is far below the usual ones."""
    model = mlp(196, 64, 10)
    optimizer = optim.SGD(model.parameters(), LR, momentum=0.9)
    images, classes = fashion()
    data = loaders((images * 255, classes), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=3000, **data)


def fashion_wide_adam(batch_size: int = 32) -> Workload:
    model = mlp(196, 512, 512, 10, activation=nn.Tanh)
    optimizer = optim.Adam(model.parameters(), LR)
    data = loaders(fashion(), batch_size)
    return dict(model=model, optimizer=optimizer, loss=F.cross_entropy, steps=800, **data)


def verses_minilm_adamw(batch_size: int = 8) -> Workload:
    """Fine-tune a pretrained encoder to place a verse in the text. Needs transformers."""
    from transformers import AutoModelForSequenceClassification

    def step(model: nn.Module, batch: Rows) -> Tensor:
        loss: Tensor = model(input_ids=batch[0], labels=batch[1]).loss
        return loss

    model = AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=4)
    model.bert.embeddings.requires_grad_(False)
    optimizer = optim.AdamW([p for p in model.train().parameters() if p.requires_grad], LR)
    data = loaders(verses(), batch_size, held_out=512)
    return dict(model=model, optimizer=optimizer, step=step, steps=300, **data)


WORKLOADS = [
    fashion_mlp_sgd,
    fashion_cnn_adam,
    fashion_resnet_sgd,
    fashion_vae_adam,
    fashion_deep_adamw,
    text_gpt_adamw,
    text_lstm_rmsprop,
    text_ngram_adagrad,
    diamonds_dollars_adam,
    diamonds_log_sgd,
    diamonds_nll_adamw,
    signals_conv_sgd,
    fashion_raw_sgd,
    fashion_wide_adam,
    verses_minilm_adamw,
]
