"""A batch sampler whose size follows a schedule."""

import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Sampler

from trainprobe.batching._rows import Rows
from trainprobe.engine.data import loaders
from trainprobe.errors import OptionError, suggest

Clock = Literal["step", "epoch", "example"]


class _Position(NamedTuple):
    """Counts of what is done; and of the steps and the rows that are done in this epoch."""

    step: int = 0
    epoch: int = 0
    example: int = 0
    epoch_step: int = 0
    row: int = 0


class BatchSizeScheduler(Sampler[list[int]]):
    """Batches of `size(t)` rows, where t counts the steps, epochs or examples done, from 0.

    `dataset` is a map-style data set; or a sampler, or a DataLoader, whose sampler then draws the
    rows. An epoch's last batch may be short, unless `drop_last`. With `optimizer` and `rate`, each
    group's rate is its first one times `rate(t)`.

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
        self._source, self._draw = dataset, Rows(dataset, shuffle)
        if by not in get_args(Clock):
            raise OptionError(f"`by` cannot be {by!r}. {suggest(str(by), get_args(Clock))}")
        if not callable(size):
            raise OptionError(f"`size` is {size!r}, but must be a function, as `lambda step: 64`.")
        if (optimizer is None) != (rate is None):
            raise OptionError("`optimizer` and `rate` go together. Give both, or neither.")
        self._rows, self._size, self._by = len(self._draw), size, by
        self._drop_last = self._draw.drop_last if drop_last is None else drop_last
        self._seed = self._draw.seed_from(seed)
        self._optimizer, self._rate = optimizer, rate
        self._first_rates = [float(group["lr"]) for group in self._groups]
        self._at = _Position()
        self._drained_from: _Position | None = None
        self._size_at(self._at)
        self._set_rates()

    @cached_property
    def loader(self) -> DataLoader[Any]:
        """The given DataLoader's copy, which takes its batches from this scheduler."""
        if not isinstance(self._source, DataLoader):
            raise OptionError(
                "This scheduler was not given a DataLoader. Make one, with "
                "DataLoader(dataset, batch_sampler=scheduler)."
            )
        return loaders.with_batches(loaders.plain(self._source), self)

    @property
    def batch_size(self) -> int:
        """The size that the schedule names for the next step."""
        return self._size_at(self._at)

    @property
    def epoch(self) -> int:
        """The epochs that are complete."""
        return self._at.epoch

    def step(self) -> None:
        """Note that one more batch has been trained on, and set the rate for the next."""
        self._at = self._after(self._at)
        self._set_rates()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last `step()`. Batches that were only loaded do not count."""
        own = {"rows": self._rows, "seed": self._seed, "first_rates": list(self._first_rates)}
        return self._at._asdict() | own

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass over the loader is the rest of the epoch that `state` was saved in."""
        if missing := self.state_dict().keys() - state.keys():
            raise OptionError(f"The state has no `{min(missing)}`. Give one from `state_dict()`.")
        if (state["rows"], len(state["first_rates"])) != (self._rows, len(self._groups)):
            raise OptionError(
                f"The state is for {state['rows']:,} rows and {len(state['first_rates'])} "
                f"parameter groups, but this scheduler has {self._rows:,} and {len(self._groups)}. "
                "Build it as the saved one was built."
            )
        self._at = _Position(*(state[name] for name in _Position._fields))
        self._seed, self._first_rates = state["seed"], list(state["first_rates"])
        self._drained_from = None
        self._set_rates()

    def __iter__(self) -> Iterator[list[int]]:
        start = self._at
        if self._drained_from == start:
            warnings.warn(
                "The batch-size scheduler is repeating an epoch, because its step() was not "
                "called. Call it after each optimizer step.",
                stacklevel=2,
            )
        order = self._draw.order(self._seed, start.epoch)
        for at in self._rest_of_epoch(start):
            yield list(order[at.row : at.row + self._size_at(at)])
        self._drained_from = start

    def __len__(self) -> int:
        """The batches in the current epoch, those that are done included."""
        return self._at.epoch_step + sum(1 for _ in self._rest_of_epoch(self._at))

    @property
    def _time(self) -> int:
        return int(getattr(self._at, self._by))

    @property
    def _groups(self) -> list[dict[str, Any]]:
        # Loading the optimizer's state replaces its groups, so they cannot be held on to.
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

    def _set_rates(self) -> None:
        if self._rate is not None:
            share = self._rate(self._time)
            self._assign([first * share for first in self._first_rates])

    def _assign(self, rates: list[float]) -> None:
        for group, rate in zip(self._groups, rates, strict=False):
            if isinstance(group["lr"], torch.Tensor):  # a compiled step holds on to this tensor
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
