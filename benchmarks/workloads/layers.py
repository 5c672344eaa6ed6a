"""Layers that `torch.func.vmap` can stack, which torch's fused attention and RNNs are not."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for fan_in, fan_out in itertools.pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), activation()]
    return nn.Sequential(*layers[:-1])


def token_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + out


class Apply(nn.Module):
    """A function with no weights."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Positions(nn.Module):
    def __init__(self, length: int, width: int, scale: float) -> None:
        super().__init__()
        self.table = nn.Parameter(scale * torch.randn(length, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class Block(nn.Module):
    """A transformer block with one head."""

    def __init__(self, width: int, *, causal: bool, norm_first: bool = True) -> None:
        super().__init__()
        self.causal, self.norm_first = causal, norm_first
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = mlp(width, 2 * width, width)[1:]

    def attend(self, x: Tensor) -> Any:
        query, key, value = self.qkv(x).chunk(3, -1)
        scores = query @ key.mT / query.shape[-1] ** 0.5
        if self.causal:
            scores = scores + torch.full(scores.shape[-2:], -1e4).triu(1)
        return self.out(scores.softmax(-1) @ value)

    def forward(self, x: Tensor) -> Any:
        if self.norm_first:
            x = x + self.attend(self.first(x))
            return x + self.mlp(self.second(x))
        x = self.first(x + self.attend(x))
        return self.second(x + self.mlp(x))


class Recurrence(nn.Module):
    """The last state of an Elman network, or of a minimal gated unit."""

    def __init__(self, inputs: int, width: int, *, gated: bool) -> None:
        super().__init__()
        self.gated, outputs = gated, width * (1 + gated)
        self.read, self.carry = nn.Linear(inputs, outputs), nn.Linear(width, outputs, bias=False)

    def forward(self, x: Tensor) -> Any:
        state = None
        for drive in self.read(x).unbind(1):
            total = drive if state is None else drive + self.carry(state)
            if self.gated:
                gate, new = total.chunk(2, -1)
                before = torch.zeros_like(new) if state is None else state
                state = before + gate.sigmoid() * (new.tanh() - before)
            else:
                state = total.tanh()
        return state


class LoRA(nn.Module):
    """A frozen linear layer, and a low-rank change to it that starts at zero (Hu et al., 2021)."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + 2 * self.up(self.down(x))


class Variational(nn.Module):
    """Returns its own loss, summed over pixels."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.encoder, self.decoder = mlp(size, width, 12), mlp(6, width, size)

    def forward(self, x: Tensor) -> Any:
        mean, log_var = self.encoder(x).chunk(2, 1)
        decoded = self.decoder(mean + torch.randn(mean.shape) * (log_var / 2).exp())
        divergence = (mean**2 + log_var.exp() - 1 - log_var).sum(1) / 2
        return (10 * (decoded.sigmoid() - x).square().sum(1) + divergence).mean()


class Diffusion(nn.Module):
    """Returns its own loss: the error in the noise that it predicts."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.net = mlp(size + 1, width, width, size, activation=nn.SiLU)

    def forward(self, x: Tensor) -> Any:
        noise, time = torch.randn(x.shape), torch.rand(len(x), 1)
        noisy = (1 - time).sqrt() * x + time.sqrt() * noise
        return (self.net(torch.cat([noisy, time], 1)) - noise).square().mean()


class TwoTowers(nn.Module):
    """Returns its own loss: InfoNCE between the two halves of each input, in groups of 16."""

    def __init__(self, half: int, width: int) -> None:
        super().__init__()
        self.half_size, self.left, self.right = half, mlp(half, width, 16), mlp(half, width, 16)

    def forward(self, x: Tensor) -> Any:
        left = F.normalize(self.left(x[:, : self.half_size])).view(-1, 16, 16)
        right = F.normalize(self.right(x[:, -self.half_size :])).view(-1, 16, 16)
        return -((10 * left @ right.mT).log_softmax(-1) * torch.eye(16)).sum(-1).mean()
