"""Changing an optimizer's settings for one step.

Between steps the optimizer has the script's settings, so that the script's schedulers and
checkpoints work as usual.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer, Rprop

from .flags import stop

Group = dict[str, Any]


def inner_optimizers(optimizer: Optimizer) -> list[Optimizer]:
    """Return the optimizer and any that it wraps, as a ZeroRedundancyOptimizer does."""
    return [optimizer, *(each for each in vars(optimizer).values() if isinstance(each, Optimizer))]


def may_ignore_lr(optimizer: Optimizer) -> bool:
    """Return whether it may choose its own learning rate. Of torch's, only Rprop does."""
    is_known = type(optimizer).__module__.startswith("torch.") and type(optimizer) is not Rprop
    return not is_known and "param_groups" in vars(optimizer)


def refuse_lr(optimizer: Optimizer) -> None:
    stop(
        f"The {type(optimizer).__name__} optimizer ignores the `lr` of its parameter groups, so "
        "its learning rate cannot be set. Turn off its automatic learning rate, or leave the flags "
        "out."
    )


class GroupOverride:
    """Puts `settings` into the optimizer's parameter groups, until `undo` is called.

    `settings` maps a name to one value for each group. With `track_reads`, `has_used_lr` shows
    whether the optimizer read the learning rate.
    """

    def __init__(
        self, optimizer: Optimizer, settings: dict[str, list[float]], track_reads: bool
    ) -> None:
        self._optimizer, self._groups = optimizer, list(optimizer.param_groups)
        self._originals = [
            (group, name, _swap(group, name, value))
            for name, values in settings.items()
            for group, value in zip(self._groups, values, strict=True)
            if name in group
        ]
        self._tracked = [_TrackedGroup(group) for group in self._groups] if track_reads else []
        if track_reads:
            optimizer.param_groups[:] = self._tracked

    @property
    def has_used_lr(self) -> bool:
        return any(tracked.was_lr_read for tracked in self._tracked)

    def undo(self) -> None:
        if self._tracked:
            self._optimizer.param_groups[:] = self._groups
            for group, tracked in zip(self._groups, self._tracked, strict=True):
                group.update(dict.items(tracked))
        for group, name, value in self._originals:
            _swap(group, name, value)


def _swap(group: Group, name: str, value: float) -> Any:
    """Set a value in the group, and return the previous one."""
    before = group[name]
    if isinstance(before, Tensor):  # a compiled step holds on to this tensor
        kept = before.clone()
        before.fill_(value) if not isinstance(value, Tensor) else before.copy_(value)
        return kept
    group[name] = value
    return before


class _TrackedGroup(Group):
    """A parameter group that records whether `lr` is read before the optimizer overwrites it."""

    was_lr_read = _was_replaced = False

    def __getitem__(self, name: str) -> Any:
        self.was_lr_read |= name == "lr" and not self._was_replaced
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
