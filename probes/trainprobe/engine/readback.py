"""Reading losses back from the device without making it wait on every step."""

import time
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import torch

from trainprobe.engine.trainer import StepCallback, Trainer

#: The most steps between reads. The CPU has nothing to wait for.
BLOCK_STEPS = {"cuda": 16, "mps": 16}
# Beside a block this long a wait is nothing, and a longer one would hold up charts and stops.
_LONG_BLOCK_SECONDS = 0.25


class Block(NamedTuple):
    losses: list[float]
    seconds: float


def loss_blocks(
    trainer: Trainer,
    rates: Sequence[float],
    callback: StepCallback | None = None,
    pauses: Container[int] = (),
) -> Iterator[Block]:
    """Take a step at each rate. At each yield, the trainer stands at the end of that block.

    The first block is one step, and a block ends at each step in `pauses`, counted from 1.
    """
    size, most = 1, BLOCK_STEPS.get(trainer.device.type, 1)
    losses, began = [], time.perf_counter()
    for step, rate in enumerate(rates, start=1):
        losses.append(trainer.step(rate, callback))
        if len(losses) == size or step in pauses or step == len(rates):
            # A step that the scaler gave up on has its NaN on the host.
            read = torch.stack([loss.to(losses[0].device) for loss in losses]).tolist()
            seconds = time.perf_counter() - began
            yield Block(read, seconds)
            size = min(2 * size, most) if seconds < _LONG_BLOCK_SECONDS else size
            losses, began = [], time.perf_counter()


def each_loss(
    trainer: Trainer, rates: Sequence[float], pauses: Container[int] = ()
) -> Iterator[float]:
    """Except at `pauses` and at the end, the trainer may be some steps ahead of the loss."""
    for block in loss_blocks(trainer, rates, pauses=pauses):
        yield from block.losses
