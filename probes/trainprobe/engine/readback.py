"""Training at a list of rates."""

import time
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from trainprobe.engine.trainer import StepCallback, Trainer


class Block(NamedTuple):
    losses: list[float]
    seconds: float


def loss_blocks(
    trainer: Trainer,
    rates: Sequence[float],
    callback: StepCallback | None = None,
    pauses: Container[int] = (),
) -> Iterator[Block]:
    """Take a step at each rate."""
    for rate in rates:
        began = time.perf_counter()
        yield Block([trainer.step(rate, callback)], time.perf_counter() - began)


def each_loss(
    trainer: Trainer, rates: Sequence[float], pauses: Container[int] = ()
) -> Iterator[float]:
    return map(trainer.step, rates)
