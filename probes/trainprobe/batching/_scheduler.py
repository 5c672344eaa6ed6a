"""A batch sampler whose size follows a schedule."""

import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Sampler

from trainprobe.batching._rows import RowOrder
from trainprobe.engine.data import loaders
from trainprobe.errors import OptionError, suggest

Clock = Literal["step", "epoch", "example"]


class _Position(NamedTuple):
    """The steps, epochs and examples done in the run, and the steps and rows in this epoch."""

    step: int = 0
    epoch: int = 0
    example: int = 0
    epoch_step: int = 0
    row: int = 0


class BatchSizeScheduler(Sampler[list[int]]):
    """A batch sampler whose batch size is a function of time.

    Give it to a `DataLoader` as `batch_sampler`, and call `step()` after each optimizer step.

    Args:
        dataset: A map-style data set; or a sampler or a `DataLoader`, whose draws are then used.
        size: Returns the batch size at time `t`, which starts at 0.
        by: What `t` counts: each `"step"`, `"epoch"` or `"example"` that is done.
        shuffle: Whether to shuffle a data set anew each epoch. A sampler decides for itself.
        drop_last: Whether to leave out an epoch's last batch if it is short. The default is the
            loader's setting, or else `False`.
        seed: Decides the order of the rows.
        optimizer: The optimizer that `rate` applies to. Give both or neither.
        rate: Returns the factor on each group's initial learning rate at time `t`.

    Raises:
        OptionError: If an argument is unusable, or `size` returns anything but a positive integer.

    Example:
        >>> scheduler = BatchSizeScheduler(range(10), lambda step: 2**step, shuffle=False)
        >>> list(scheduler)
        [[0], [1, 2], [3, 4, 5, 6], [7, 8, 9]]
    """

    def __init__(
        self,
        dataset: Sized,
        size: Callable[[int], int],
        *,
        by: Clock = "step",
        shuffle: bool = True,
        drop_last: bool | None = None,
        seed: int = 0,
        optimizer: Optimizer | None = None,
        rate: Callable[[int], float] | None = None,
    ) -> None:
        self._source, self._order = dataset, RowOrder(dataset, shuffle)
        if by not in get_args(Clock):
            raise OptionError(f"`by` cannot be {by!r}. {suggest(str(by), get_args(Clock))}")
        if not callable(size):
            raise OptionError(f"`size` is {size!r}, but must be a function, as `lambda step: 64`.")
        if (optimizer is None) != (rate is None):
            raise OptionError("`optimizer` and `rate` go together. Give both, or neither.")
        self._rows, self._size, self._by = len(self._order), size, by
        self._drop_last = self._order.drop_last if drop_last is None else drop_last
        self._seed = self._order.seed_from(seed)
        self._optimizer, self._lr_factor = optimizer, rate
        self._initial_lrs = [float(group["lr"]) for group in self._groups]
        self._at = _Position()
        self._drained_from: _Position | None = None
        self._size_at(self._at)
        self._set_lrs()

    @cached_property
    def loader(self) -> DataLoader[Any]:
        """A copy of the given `DataLoader` that takes its batches from this scheduler.

        Raises:
            OptionError: If `dataset` was not a `DataLoader`.
        """
        if not isinstance(self._source, DataLoader):
            raise OptionError(
                "This scheduler was not given a DataLoader. Make one, with "
                "DataLoader(dataset, batch_sampler=scheduler)."
            )
        return loaders.with_batches(loaders.unwrap(self._source), self)

    @property
    def batch_size(self) -> int:
        """The scheduled batch size of the next step. An epoch's last batch may be smaller."""
        return self._size_at(self._at)

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self._at.epoch

    def step(self) -> None:
        """Record that one more batch was trained on, and set the next step's learning rate."""
        self._at = self._after(self._at)
        self._set_lrs()

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last `step()`. Batches loaded ahead do not count."""
        setup = {"rows": self._rows, "seed": self._seed, "first_rates": list(self._initial_lrs)}
        return self._at._asdict() | setup

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume, so that the next pass over the loader is the rest of the saved epoch.

        Args:
            state: The result of `state_dict()`, from a scheduler that was built in the same way.

        Raises:
            OptionError: If the state is for another number of rows or of parameter groups.
        """
        if missing := self.state_dict().keys() - state.keys():
            raise OptionError(f"The state has no `{min(missing)}`. Give one from `state_dict()`.")
        if (state["rows"], len(state["first_rates"])) != (self._rows, len(self._groups)):
            raise OptionError(
                f"The state is for {state['rows']:,} rows and {len(state['first_rates'])} "
                f"parameter groups, but this scheduler has {self._rows:,} and {len(self._groups)}. "
                "Build it as the saved one was built."
            )
        self._at = _Position(*(state[name] for name in _Position._fields))
        self._seed, self._initial_lrs = state["seed"], list(state["first_rates"])
        self._drained_from = None
        self._set_lrs()

    def __iter__(self) -> Iterator[list[int]]:
        start = self._at
        if self._drained_from == start:
            warnings.warn(
                "The batch-size scheduler is repeating an epoch, because its step() was not "
                "called. Call it after each optimizer step.",
                stacklevel=2,
            )
        order = self._order.order(self._seed, start.epoch)
        for at in self._rest_of_epoch(start):
            yield list(order[at.row : at.row + self._size_at(at)])
        self._drained_from = start

    def __len__(self) -> int:
        """Return the number of batches in the current epoch, including those already done."""
        return self._at.epoch_step + sum(1 for _ in self._rest_of_epoch(self._at))

    @property
    def _time(self) -> int:
        return int(getattr(self._at, self._by))

    @property
    def _groups(self) -> list[dict[str, Any]]:
        # Loading the optimizer's state replaces its groups, so they are looked up each time.
        return self._optimizer.param_groups if self._optimizer else []

    def _rest_of_epoch(self, at: _Position) -> Iterator[_Position]:
        epoch = at.epoch
        while at.epoch == epoch:
            yield at
            at = self._after(at)

    def _after(self, at: _Position) -> _Position:
        taken = min(self._size_at(at), self._rows - at.row)
        at = _Position(at.step + 1, at.epoch, at.example + taken, at.epoch_step + 1, at.row + taken)
        left = self._rows - at.row
        if not left or (self._drop_last and left < self._size_at(at)):
            return _Position(at.step, at.epoch + 1, at.example)
        return at

    def _size_at(self, at: _Position) -> int:
        time = getattr(at, self._by)
        size = self._size(time)
        if not isinstance(size, numbers.Integral) or size < 1:
            raise OptionError(
                f"The batch size at {self._by} {time:,} is {size!r}. It must be a whole number, "
                "1 or more: round it."
            )
        if self._drop_last and size > self._rows:
            raise OptionError(
                f"With drop_last=True, the batch size {size:,} at {self._by} {time:,} exceeds "
                f"the {self._rows:,} rows. Cap it, or keep the last batch."
            )
        return int(size)

    def _set_lrs(self) -> None:
        if self._lr_factor is not None:
            share = self._lr_factor(self._time)
            self._assign([first * share for first in self._initial_lrs])

    def _assign(self, lrs: list[float]) -> None:
        for group, lr in zip(self._groups, lrs, strict=False):
            if isinstance(group["lr"], torch.Tensor):  # a compiled step holds on to this tensor
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr
