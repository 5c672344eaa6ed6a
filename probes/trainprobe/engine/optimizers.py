"""Optimizers that are shells around another, or have modes, or want a closure."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.optim import Optimizer

from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.hook.wrappers import unwrapped

_FRAMEWORKS = ("accelerate", "lightning", "lightning_fabric", "pytorch_lightning")


def is_optimizer(item: object) -> bool:
    """Some wrappers, as schedulefree's, have an optimizer's interface but not its class."""
    names = ("param_groups", "state", "state_dict", "step", "zero_grad")
    return not isinstance(item, type) and all(hasattr(item, name) for name in names)


def without_framework(optimizer: Optimizer) -> Optimizer:
    """A framework's shell only hides the kind of optimizer. Another, as Lookahead, has a rule."""
    package = type(optimizer).__module__.partition(".")[0]
    return unwrapped(optimizer) if package in _FRAMEWORKS else optimizer


def local_optimizer(optimizer: Optimizer) -> Optimizer:
    """ZeroRedundancyOptimizer leaves this rank's share of the weights to an ordinary one."""
    inner = vars(optimizer).get("optim")
    return inner if isinstance(inner, Optimizer) else optimizer


def with_modes(optimizers: Iterable[Optimizer]) -> list[Any]:
    """Schedule-free ones, which train at one set of weights and are evaluated at another."""
    return [
        optimizer
        for optimizer in map(unwrapped, optimizers)
        if all(callable(getattr(optimizer, mode, None)) for mode in ("train", "eval"))
    ]


@contextmanager
def evaluation_weights(optimizers: Iterable[Optimizer], place: Place) -> Iterator[None]:
    """Switching back would round the weights, so they are put back from a copy."""
    switched = with_modes(optimizers)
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
        # No flag says that an optimizer needs a closure; those that do say so like this.
        if "closure" not in str(error).lower():
            raise
        optimizer.step(closure)
