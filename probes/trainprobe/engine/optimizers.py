"""Handling optimizers that wrap another, have train and eval modes, or need a closure."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.optim import Optimizer

from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.hook.wrappers import unwrapped

_FRAMEWORKS = ("accelerate", "lightning", "lightning_fabric", "pytorch_lightning")


def is_optimizer(item: object) -> bool:
    """Check by interface, since some wrappers, such as schedulefree's, are not `Optimizer`s."""
    names = ("param_groups", "state", "state_dict", "step", "zero_grad")
    return not isinstance(item, type) and all(hasattr(item, name) for name in names)


def without_framework(optimizer: Optimizer) -> Optimizer:
    """Remove a framework's wrapper. Any other, such as Lookahead, changes the update and stays."""
    package = type(optimizer).__module__.partition(".")[0]
    return unwrapped(optimizer) if package in _FRAMEWORKS else optimizer


def local_optimizer(optimizer: Optimizer) -> Optimizer:
    """Return the optimizer to which ZeroRedundancyOptimizer delegates this rank's weights."""
    inner = vars(optimizer).get("optim")
    return inner if isinstance(inner, Optimizer) else optimizer


def schedule_free(optimizers: Iterable[Optimizer]) -> list[Any]:
    """Return the schedule-free optimizers, which train and evaluate at different weights."""
    return [
        optimizer
        for optimizer in map(unwrapped, optimizers)
        if all(callable(getattr(optimizer, mode, None)) for mode in ("train", "eval"))
    ]


@contextmanager
def evaluation_weights(optimizers: Iterable[Optimizer], place: Place) -> Iterator[None]:
    """Switch schedule-free optimizers to their evaluation weights for the length of the block.

    Switching back would round the weights, so they are restored from a copy.
    """
    switched = schedule_free(optimizers)
    if not switched:
        yield
        return
    with Snapshot(switched, place):
        for optimizer in switched:
            optimizer.eval()
        yield


def step(optimizer: Optimizer, closure: Callable[[], Any]) -> None:
    try:
        optimizer.step()
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        # No flag shows that an optimizer needs a closure, so go by the error message.
        if "closure" not in str(error).lower():
            raise
        optimizer.step(closure)
