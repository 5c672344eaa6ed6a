"""Growing the batch in place of decaying the rate."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, Literal

from torch.optim import Optimizer

from trainprobe.batching._rows import Rows
from trainprobe.batching._scheduler import BatchSizeScheduler, Clock
from trainprobe.engine.schedulers import stepper_of
from trainprobe.errors import OptionError, WorkloadError


class BatchSizeIncreaser(BatchSizeScheduler):
    """Multiplies the batch size by `factor` at `first`, and at every `interval` after that.

    What `maximum` leaves of a factor divides the rate instead, so the ratio of rate to batch size
    falls as under step decay (Smith et al. 2017, "Don't decay the learning rate, increase the
    batch size"). Or else `then`, a rate scheduler, takes over once the batch is at `maximum`, and
    is stepped from there on each step or epoch. `sampling` is `shuffle`, `drop_last` and `seed`.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> scheduler = BatchSizeIncreaser(
    ...     range(1000), optimizer, start=10, factor=4, first=1, interval=1, maximum=80
    ... )
    >>> for _ in range(3):
    ...     scheduler.step()
    ...     print(scheduler.batch_size, optimizer.param_groups[0]["lr"])
    40 1.0
    80 0.5
    80 0.125
    """

    def __init__(
        self,
        dataset: Sized,
        optimizer: Optimizer,
        *,
        start: int,
        factor: float,
        first: int,
        interval: int,
        maximum: int,
        by: Clock = "step",
        then: Any = None,
        **sampling: Any,
    ) -> None:
        _check_whole(start=(start, 1), first=(first, 0), interval=(interval, 1))
        _check_whole(maximum=(maximum, start))
        if not 1 <= factor < math.inf:
            raise OptionError(
                f"`factor` is {factor!r}, but a batch grows by a factor of 1 or more."
            )

        def decay(time: int) -> float:
            return float(factor) ** -max(0, (time - first) // interval + 1)

        self._most = _most_rows(dataset, maximum)
        size, rate = _shared_out(decay, start, self._most)
        self._then = None if then is None else _Successor(then, optimizer)
        super().__init__(dataset, size, by=by, optimizer=optimizer, rate=rate, **sampling)
        if self._then:  # making it may have changed the rates, as a warm-up does
            self._first_rates = [float(g.get("initial_lr", g["lr"])) for g in self._groups]
            self._set_rates()

    def step(self) -> None:
        """Note that one more batch has been trained on, and set the rate for the next."""
        if self._then and self.batch_size == self._most:
            before, self._at = self._time, self._after(self._at)
            if self._time != before:
                self._then.step()
        else:
            super().step()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last `step()`, and the state of `then`."""
        return super().state_dict() | ({"then": self._then.state_dict()} if self._then else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass over the loader is the rest of the epoch that `state` was saved in."""
        super().load_state_dict(state)
        if self._then:
            self._then.load_state_dict(state["then"])
            self._set_rates()

    def _set_rates(self) -> None:
        if self._then and self.batch_size == self._most:
            self._assign(self._then.rates)
        else:
            super()._set_rates()


class _Successor:
    """A rate scheduler that waits for its turn, with the rates that it last set."""

    def __init__(self, scheduler: Any, optimizer: Optimizer) -> None:
        try:
            self._advance = stepper_of(scheduler)
        except WorkloadError:
            raise OptionError(
                f"`then` is a {type(scheduler).__name__}, but must be a rate scheduler whose "
                "step() needs no metric, as CosineAnnealingLR(optimizer, steps_left)."
            ) from None
        self._scheduler, self._optimizer, self._time = scheduler, optimizer, 0
        self.rates = [float(group["lr"]) for group in optimizer.param_groups]

    def step(self) -> None:
        self._time += 1
        self._advance(self._time)
        self.rates = [float(group["lr"]) for group in self._optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"time": self._time, "rates": self.rates, "own": self._scheduler.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._time, self.rates = state["time"], list(state["rates"])
        self._scheduler.load_state_dict(state["own"])


def growth_twin(
    dataset: Sized,
    optimizer: Optimizer,
    rates: Sequence[float],
    *,
    batch_size: int,
    maximum: int,
    by: Literal["step", "epoch"] = "step",
    **sampling: Any,
) -> BatchSizeScheduler:
    """The scheduler that grows the batch wherever a run at `batch_size` would decay the rate.

    `rates` holds that run's rate at each step or epoch, on any scale: the optimizer's own rate is
    the peak. A warm-up is kept as it is. At each example, both runs have the same ratio of rate to
    batch size.

    >>> import torch
    >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    >>> rates = [1, 1, 0.5, 0.5, 0.5, 0.5]
    >>> twin = growth_twin(range(12), optimizer, rates, batch_size=2, maximum=8)
    >>> [len(batch) for batch in twin]
    [2, 2, 4, 4]
    """
    _check_whole(batch_size=(batch_size, 1), maximum=(maximum, batch_size))
    if by not in ("step", "epoch"):
        raise OptionError(f"`by` cannot be {by!r}. `rates` has a rate for each step or each epoch.")
    given = [] if callable(rates) else [float(rate) for rate in rates]
    if not any(given) or not all(0 <= rate < math.inf for rate in given):
        raise OptionError(
            "`rates` must list the rate at each step or epoch: none negative, and not all 0."
        )
    peak = max(given)
    top, stride = given.index(peak), batch_size if by == "step" else 1

    def share(time: int) -> float:
        return given[min(time // stride, len(given) - 1)] / peak

    size, rate = _shared_out(share, batch_size, _most_rows(dataset, maximum), top * stride)
    clock: Clock = "example" if by == "step" else "epoch"
    return BatchSizeScheduler(dataset, size, by=clock, optimizer=optimizer, rate=rate, **sampling)


def _shared_out(
    decay: Callable[[int], float], start: int, maximum: int, warm_up: int = 0
) -> tuple[Callable[[int], int], Callable[[int], float]]:
    """A decay as a batch size, and the share of the rate that is left for it to make up."""
    start = min(start, maximum)

    def size(time: int) -> int:
        return start if time < warm_up else round(start / max(decay(time), start / maximum))

    def rate(time: int) -> float:
        return decay(time) if time < warm_up else min(1.0, decay(time) * maximum / start)

    return size, rate


def _most_rows(dataset: Sized, maximum: int) -> int:
    """No batch can be larger than the data, so past that too the rate must decay."""
    return min(maximum, len(Rows(dataset)))


def _check_whole(**values: tuple[object, int]) -> None:
    for name, (value, least) in values.items():
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise OptionError(
                f"`{name}` is {value!r}, but must be a whole number, {least} or more."
            )
