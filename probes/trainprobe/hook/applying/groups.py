"""Changing an optimizer's settings for one step.

Between steps it has the script's own, so the script's schedulers and checkpoints work as ever.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer, Rprop

from .flags import stop

Group = dict[str, Any]


def inner_optimizers(optimizer: Optimizer) -> list[Optimizer]:
    """Itself, and any that does its work, as in a ZeroRedundancyOptimizer."""
    return [optimizer, *(each for each in vars(optimizer).values() if isinstance(each, Optimizer))]


def may_ignore_rate(optimizer: Optimizer) -> bool:
    is_torchs = type(optimizer).__module__.startswith("torch.") and type(optimizer) is not Rprop
    return not is_torchs and "param_groups" in vars(optimizer)


def refuse_rate(optimizer: Optimizer) -> None:
    stop(
        f"The {type(optimizer).__name__} optimizer ignores the `lr` of its parameter groups, so "
        "its rate cannot be set. Turn off the rate that it chooses itself, or leave the flags out."
    )


class Override:
    """`settings` has a list of values for each name, with one for each group."""

    def __init__(self, optimizer: Optimizer, settings: dict[str, list[float]], spy: bool) -> None:
        self._optimizer, self._groups = optimizer, list(optimizer.param_groups)
        self._own = [
            (group, name, _swap(group, name, value))
            for name, values in settings.items()
            for group, value in zip(self._groups, values, strict=True)
            if name in group
        ]
        self._spies = [_Spy(group) for group in self._groups] if spy else []
        if spy:
            optimizer.param_groups[:] = self._spies

    @property
    def has_used_rate(self) -> bool:
        return any(spy.has_given_rate for spy in self._spies)

    def undo(self) -> None:
        if self._spies:
            self._optimizer.param_groups[:] = self._groups
            for group, spy in zip(self._groups, self._spies, strict=True):
                group.update(dict.items(spy))
        for group, name, value in self._own:
            _swap(group, name, value)


def _swap(group: Group, name: str, value: float) -> Any:
    before = group[name]
    if isinstance(before, Tensor):  # a compiled step holds on to this tensor
        kept = before.clone()
        before.fill_(value) if not isinstance(value, Tensor) else before.copy_(value)
        return kept
    group[name] = value
    return before


class _Spy(Group):
    """A group that notes whether its rate is read, before the optimizer puts its own there."""

    has_given_rate = _was_replaced = False

    def __getitem__(self, name: str) -> Any:
        self.has_given_rate |= name == "lr" and not self._was_replaced
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._was_replaced |= name == "lr"
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[str]:
        """With this overridden, `**group` goes through `__getitem__`."""
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()
