"""Reading losses back from the device without making it wait on every step."""

from collections.abc import Iterator, Sequence

import torch

from trainprobe.engine.trainer import Trainer, Watcher

#: Steps between reads. The CPU has nothing to wait for.
BLOCK_STEPS = {"cuda": 16, "mps": 16}


def loss_blocks(
    trainer: Trainer, rates: Sequence[float], watcher: Watcher | None = None
) -> Iterator[list[float]]:
    """Take a step at each rate. At each yield, the trainer stands at the end of that block."""
    size = BLOCK_STEPS.get(trainer.device.type, 1)
    for start in range(0, len(rates), size):
        losses = [trainer.step(rate, watcher) for rate in rates[start : start + size]]
        # A step that the scaler gave up on has its NaN on the host.
        yield torch.stack([loss.to(losses[0].device) for loss in losses]).tolist()


def each_loss(
    trainer: Trainer, rates: Sequence[float], watcher: Watcher | None = None
) -> Iterator[float]:
    """For a loop that will rewind: when it stops early, the trainer may be some steps ahead."""
    for block in loss_blocks(trainer, rates, watcher):
        yield from block
