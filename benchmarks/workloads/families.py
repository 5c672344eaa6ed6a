"""The families that train from scratch. Each is an architecture on a task, at a given width."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.workloads import data
from benchmarks.workloads.data import Rows, diamonds, fashion
from benchmarks.workloads.layers import (
    Apply,
    Block,
    Diffusion,
    Positions,
    Recurrence,
    Residual,
    TwoTowers,
    Variational,
    mlp,
    token_loss,
)

LETTERS = len(data.LETTERS)


@dataclass(frozen=True)
class Task:
    model: nn.Module
    rows: Rows
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy
    held_out: int = 2048


def _own_loss(loss: Tensor, _: Tensor) -> Tensor:
    return loss


def _linear_bn(fan_in: int, fan_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(fan_in, fan_out, False), nn.BatchNorm1d(fan_out), nn.ReLU())


def _windows(size: int, stride: int) -> Apply:
    """Before a linear layer, this makes a 1-D convolution over (batch, time, channels)."""

    def unfold(x: Tensor) -> Tensor:
        starts = x.shape[1] - size + 1
        return torch.cat([x[:, shift : shift + starts : stride] for shift in range(size)], 2)

    return Apply(unfold)


def image_mlp(width: int) -> Task:
    return Task(mlp(49, width, width, 10), data.thumbnails())


def image_wide(width: int) -> Task:
    return Task(mlp(196, width, 10, activation=nn.GELU), fashion())


def image_resnet(width: int) -> Task:
    layers = _linear_bn(49, width), Residual(_linear_bn(width, width)), nn.Linear(width, 10)
    return Task(nn.Sequential(*layers), data.thumbnails())


def image_cnn(width: int) -> Task:
    conv = nn.Conv2d(1, width // 4, 4, 3, 1), nn.BatchNorm2d(width // 4), nn.ReLU()
    return Task(nn.Sequential(*conv, mlp(25 * (width // 4), 10)), fashion())


def image_transformer(width: int) -> Task:
    width //= 2
    patches = Apply(lambda x: x.view(-1, 2, 7, 2, 7).transpose(2, 3).reshape(-1, 4, 49))
    body = nn.Linear(49, width), Positions(4, width, 0.02), Block(width, causal=False)
    head = Apply(lambda x: x.mean(1)), nn.LayerNorm(width), nn.Linear(width, 10)
    return Task(nn.Sequential(patches, *body, *head), fashion())


def image_linear(width: int) -> Task:
    """Logistic regression. The width sets the pixels' scale."""
    images, classes = data.thumbnails()
    return Task(nn.Linear(49, 10), (images * (width / 32) ** 3, classes))


def image_deep(width: int) -> Task:
    return Task(mlp(49, *[width * 3 // 4] * 5, 10), data.thumbnails())


def image_sigmoid(width: int) -> Task:
    return Task(mlp(49, width, width, 10, activation=nn.Sigmoid), data.thumbnails())


def image_unscaled(width: int) -> Task:
    images, classes = data.thumbnails()
    return Task(mlp(49, width, width, 10), (100 * images, classes))


def image_autoencoder(width: int) -> Task:
    images, _ = data.thumbnails()
    return Task(mlp(49, width, 8, width, 49, activation=nn.ELU), (images, images), F.mse_loss)


def image_vae(width: int) -> Task:
    return Task(Variational(49, width), data.thumbnails(), _own_loss)


def image_contrastive(width: int) -> Task:
    return Task(TwoTowers(21, width), data.thumbnails(), _own_loss)


def signal_dropout(width: int) -> Task:
    model = nn.Sequential(mlp(40, width, width), nn.ReLU(), nn.Dropout(0.2), nn.Linear(width, 10))
    return Task(model, data.waves())


def signal_batch_norm(width: int) -> Task:
    model = nn.Sequential(_linear_bn(40, width), _linear_bn(width, width), nn.Linear(width, 10))
    return Task(model, data.waves())


def signal_cnn(width: int) -> Task:
    width //= 3
    first = Apply(lambda x: x.unsqueeze(2)), _windows(7, 3), nn.Linear(7, width), nn.ReLU()
    second = _windows(3, 3), nn.Linear(3 * width, width), nn.ReLU()
    return Task(nn.Sequential(*first, *second, mlp(4 * width, 10)), data.waves())


def signal_rnn(width: int) -> Task:
    layers = nn.Unflatten(1, (5, 8)), Recurrence(8, width, gated=False), nn.Linear(width, 10)
    return Task(nn.Sequential(*layers), data.waves())


def signal_diffusion(width: int) -> Task:
    curves, classes = data.waves()
    return Task(Diffusion(20, width), (curves[:, ::2], classes), _own_loss)


def language_model(width: int, *, norm_first: bool = True) -> nn.Sequential:
    embedding = nn.Embedding(LETTERS, width)
    scale = 0.02 if norm_first else 1.0
    nn.init.normal_(embedding.weight, std=scale)
    block = Block(width, causal=True, norm_first=norm_first)
    head = nn.LayerNorm(width), nn.Linear(width, LETTERS)
    return nn.Sequential(embedding, Positions(5, width, scale), block, *head)


def letter_gpt(width: int) -> Task:
    return Task(language_model(width // 2), data.letters(5), token_loss)


def letter_post_norm(width: int) -> Task:
    return Task(language_model(width // 2, norm_first=False), data.letters(5), token_loss)


def letter_ngram(width: int) -> Task:
    before, after = data.letters(5)
    model = nn.Sequential(nn.Embedding(LETTERS, 8), mlp(40, width, LETTERS, activation=nn.Tanh))
    return Task(model, (before, after[:, -1]))


def letter_gated_rnn(width: int) -> Task:
    before, after = data.letters(4)
    layers = nn.Embedding(LETTERS, 12), Recurrence(12, width, gated=True), nn.Linear(width, LETTERS)
    return Task(nn.Sequential(*layers), (before, after[:, -1]))


def word_bag(width: int) -> Task:
    layers = nn.Embedding(data.WORDS, width // 4), Apply(lambda x: x.mean(1)), mlp(width // 4, 4)
    return Task(nn.Sequential(*layers), data.words(8))


def word_pairs(width: int) -> Task:
    """Skip-gram with one negative sample for each true pair."""
    pairs, _ = data.words(2)
    is_true = torch.arange(len(pairs)) % 2 == 0
    second = torch.where(is_true, pairs[:, 1], pairs[:, 1].roll(1)) + data.WORDS
    embedding = nn.Embedding(2 * data.WORDS, width // 4)
    nn.init.normal_(embedding.weight, std=0.1)
    model = nn.Sequential(embedding, Apply(lambda x: (x[:, 0] * x[:, 1]).sum(1)))
    rows = torch.stack([pairs[:, 0], second], 1), is_true.float()
    return Task(model, rows, F.binary_cross_entropy_with_logits)


def table_regression(width: int) -> Task:
    features, price = diamonds()
    return Task(mlp(26, width, width, 1), (features, price / 4000), F.mse_loss)


def table_absolute(width: int) -> Task:
    """An unscaled target."""
    features, price = diamonds()
    return Task(mlp(26, width, width // 2, 1), (features, price / 10), F.l1_loss)


def table_unscaled(width: int) -> Task:
    features, price = diamonds()
    return Task(mlp(26, width, width, 1), (features, price / 30), F.mse_loss)


def table_likelihood(width: int) -> Task:
    def laplace(outputs: Tensor, targets: Tensor) -> Tensor:
        centre, log_scale = outputs.chunk(2, 1)
        return (log_scale + (targets - centre).abs() / log_scale.exp()).mean()

    features, price = diamonds()
    return Task(mlp(26, width, width, 2, activation=nn.Tanh), (features, price.log() - 8), laplace)


def table_layer_norm(width: int) -> Task:
    block = Residual(nn.LayerNorm(width), mlp(width, width // 2, width, activation=nn.SiLU))
    model = nn.Sequential(nn.Linear(22, width), block, nn.LayerNorm(width), nn.Linear(width, 5))
    return Task(model, data.diamond_cuts())


def teacher_student(width: int) -> Task:
    return Task(mlp(12, width, width, 4), data.teacher(), F.mse_loss)


def coordinate_net(width: int) -> Task:
    """An image as a function of position, from Fourier features."""
    bands = 20 * torch.randn(2, 16, generator=torch.Generator().manual_seed(0))
    features = Apply(lambda x: torch.cat([(x @ bands).sin(), (x @ bands).cos()], 1))
    return Task(nn.Sequential(features, mlp(32, width, width, 1)), data.pixels(), F.mse_loss)
