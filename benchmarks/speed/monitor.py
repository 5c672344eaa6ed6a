"""What a `Monitor` adds to a training step.

One model is stepped in turn by three optimizers: one bare, one monitored on every step and one at
the default interval. They take their turns in random order, so a busy machine slows all alike.
"""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.speed import Row
from benchmarks.workloads.layers import token_loss
from trainprobe.engine.devices import choose_device
from trainprobe.stats import Monitor

WARMUP_ROUNDS, ROUNDS = 3, 150


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int, context: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(128, width)
        self.positions = nn.Parameter(torch.randn(context, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 2, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(context))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        logits: Tensor = self.head(x)
        return logits


class Timing(NamedTuple):
    whole: float
    in_optimizer: float


def clock_for(device: torch.device) -> Callable[[], float]:
    """On the CPU it is processor time, which leaves out the waits for other programs."""

    def wall() -> float:
        torch.cuda.synchronize(device)
        return time.perf_counter()

    return wall if device.type == "cuda" else time.process_time


def timed_step(model: nn.Module, optimizer: torch.optim.Optimizer, text: Tensor) -> Timing:
    clock = clock_for(text.device)
    began = clock()
    optimizer.zero_grad()
    token_loss(model(text[:, :-1]), text[:, 1:]).backward()
    stepping = clock()
    optimizer.step()
    ended = clock()
    return Timing(ended - began, ended - stepping)


def timed_steps(device: torch.device) -> dict[str, list[Timing]]:
    torch.manual_seed(0)
    model = Transformer(256, 4, 64).to(device)
    names = ["bare", "every step", "default interval"]
    optimizers = {name: torch.optim.AdamW(model.parameters(), 1e-4) for name in names}
    timings: dict[str, list[Timing]] = {name: [] for name in names}
    order = random.Random(0)
    with (
        Monitor(model, optimizers["every step"], every=1),
        Monitor(model, optimizers["default interval"]),
    ):
        for _ in range(WARMUP_ROUNDS + ROUNDS):
            text = torch.randint(128, (16, 65), device=device)
            for name in order.sample(names, len(names)):
                timings[name].append(timed_step(model, optimizers[name], text))
    return {name: steps[WARMUP_ROUNDS:] for name, steps in timings.items()}


def slowdown(extra_seconds: list[float], bare_seconds: float) -> str:
    """Use the mean, since a median would overlook the few steps that the monitor measures."""
    error = statistics.stdev(extra_seconds) / len(extra_seconds) ** 0.5
    return f"{1 + statistics.fmean(extra_seconds) / bare_seconds:.3f}x ± {error / bare_seconds:.3f}"


def measure() -> Iterator[Row]:
    device = choose_device("auto", nn.Identity())
    yield from compared(timed_steps(device), str(device))


def compared(timings: dict[str, list[Timing]], device: str) -> Iterator[Row]:
    bare = timings.pop("bare")
    seconds = statistics.fmean(step.whole for step in bare)
    yield "a bare step", f"{1000 * seconds:.1f} ms on {device}"
    for name, steps in timings.items():
        pairs = list(zip(steps, bare, strict=True))
        whole = slowdown([a.whole - b.whole for a, b in pairs], seconds)
        inside = slowdown([a.in_optimizer - b.in_optimizer for a, b in pairs], seconds)
        yield name, f"{whole} by whole steps, {inside} by the time in `optimizer.step()`"
