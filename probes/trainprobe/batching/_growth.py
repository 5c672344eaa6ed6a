"""Growing the batch size instead of decaying the learning rate."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, Literal

from torch.optim import Optimizer

from trainprobe.batching._rows import RowOrder
from trainprobe.batching._scheduler import BatchSizeScheduler, Clock
from trainprobe.engine.schedulers import stepper_of
from trainprobe.errors import OptionError, WorkloadError


class BatchSizeIncreaser(BatchSizeScheduler):
    """Multiplies the batch size by `factor` at `first`, and at every `interval` after that.

    Once the batch size is at `maximum`, the rest of each factor divides the learning rate. So the
    ratio of learning rate to batch size falls as it does under step decay (Smith et al. 2017,
    "Don't decay the learning rate, increase the batch size").

    Args:
        dataset: A map-style data set, a sampler or a `DataLoader`.
        optimizer: The optimizer whose learning rates are set at each step.
        start: The first batch size.
        factor: What each increase multiplies the batch size by: 1 or more.
        first: The time of the first increase.
        interval: The time between increases.
        maximum: The largest batch size.
        by: The unit of time: `"step"`, `"epoch"` or `"example"`.
        then: A learning rate scheduler that takes over once the batch size is at `maximum`. This
            scheduler steps it, at each step or each epoch.
        **sampling: `shuffle`, `drop_last` and `seed`, as for `BatchSizeScheduler`.

    Raises:
        OptionError: If an argument is out of range, or `then` needs a metric to step.

    Example:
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
        _check_integers(start=(start, 1), first=(first, 0), interval=(interval, 1))
        _check_integers(maximum=(maximum, start))
        if not 1 <= factor < math.inf:
            raise OptionError(
                f"`factor` is {factor!r}, but a batch grows by a factor of 1 or more."
            )

        def decay(time: int) -> float:
            return float(factor) ** -max(0, (time - first) // interval + 1)

        self._max_size = _max_batch_size(dataset, maximum)
        size, lr_factor = _split_decay(decay, start, self._max_size)
        self._then = None if then is None else _NextScheduler(then, optimizer)
        super().__init__(dataset, size, by=by, optimizer=optimizer, rate=lr_factor, **sampling)
        if self._then:  # creating it may have changed the learning rates, as a warm-up does
            self._initial_lrs = [float(g.get("initial_lr", g["lr"])) for g in self._groups]
            self._set_lrs()

    def step(self) -> None:
        """Record that one more batch was trained on, and set the next step's learning rate."""
        if self._then and self.batch_size == self._max_size:
            before, self._at = self._time, self._after(self._at)
            if self._time != before:
                self._then.step()
        else:
            super().step()

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last `step()`, and the state of `then`."""
        return super().state_dict() | ({"then": self._then.state_dict()} if self._then else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict()`, and restore the state of `then` too."""
        super().load_state_dict(state)
        if self._then:
            self._then.load_state_dict(state["then"])
            self._set_lrs()

    def _set_lrs(self) -> None:
        if self._then and self.batch_size == self._max_size:
            self._assign(self._then.lrs)
        else:
            super()._set_lrs()


class _NextScheduler:
    """The learning rate scheduler that takes over, and the learning rates that it last set."""

    def __init__(self, scheduler: Any, optimizer: Optimizer) -> None:
        try:
            self._advance = stepper_of(scheduler)
        except WorkloadError:
            raise OptionError(
                f"`then` is a {type(scheduler).__name__}, but must be a learning rate scheduler "
                "whose step() needs no metric, such as CosineAnnealingLR(optimizer, steps_left)."
            ) from None
        self._scheduler, self._optimizer, self._time = scheduler, optimizer, 0
        self.lrs = [float(group["lr"]) for group in optimizer.param_groups]

    def step(self) -> None:
        self._time += 1
        self._advance(self._time)
        self.lrs = [float(group["lr"]) for group in self._optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {"time": self._time, "rates": self.lrs, "own": self._scheduler.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._time, self.lrs = state["time"], list(state["rates"])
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
    """Make a scheduler that grows the batch wherever a given run decays its learning rate.

    At each example, both runs have the same ratio of learning rate to batch size. A warm-up is kept
    as it is.

    Args:
        dataset: A map-style data set, a sampler or a `DataLoader`.
        optimizer: The optimizer, whose current learning rate is taken as the peak.
        rates: The given run's learning rate at each step or epoch, on any scale.
        batch_size: The given run's batch size.
        maximum: The largest batch size. Decay beyond it is applied to the learning rate.
        by: Whether `rates` has an item for each `"step"` or for each `"epoch"`.
        **sampling: `shuffle`, `drop_last` and `seed`, as for `BatchSizeScheduler`.

    Returns:
        A batch sampler. It takes fewer steps than the given run, so stop it by epochs or examples.

    Raises:
        OptionError: If a size is out of range, or `rates` is all 0 or has a negative value.

    Example:
        >>> import torch
        >>> optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        >>> rates = [1, 1, 0.5, 0.5, 0.5, 0.5]
        >>> twin = growth_twin(range(12), optimizer, rates, batch_size=2, maximum=8)
        >>> [len(batch) for batch in twin]
        [2, 2, 4, 4]
    """
    _check_integers(batch_size=(batch_size, 1), maximum=(maximum, batch_size))
    if by not in ("step", "epoch"):
        raise OptionError(f'`by` cannot be {by!r}. Use "step" or "epoch", the unit of `rates`.')
    given = [] if callable(rates) else [float(lr) for lr in rates]
    if not any(given) or not all(0 <= lr < math.inf for lr in given):
        raise OptionError(
            "`rates` must list the learning rate at each step or epoch: none negative, and not "
            "all 0."
        )
    peak = max(given)
    top, stride = given.index(peak), batch_size if by == "step" else 1

    def share(time: int) -> float:
        return given[min(time // stride, len(given) - 1)] / peak

    size, lr_factor = _split_decay(
        share, batch_size, _max_batch_size(dataset, maximum), top * stride
    )
    clock: Clock = "example" if by == "step" else "epoch"
    return BatchSizeScheduler(
        dataset, size, by=clock, optimizer=optimizer, rate=lr_factor, **sampling
    )


def _split_decay(
    decay: Callable[[int], float], start: int, maximum: int, warm_up: int = 0
) -> tuple[Callable[[int], int], Callable[[int], float]]:
    """Split a decay into a batch size, and a learning rate factor that makes up the rest."""
    start = min(start, maximum)

    def size(time: int) -> int:
        return start if time < warm_up else round(start / max(decay(time), start / maximum))

    def lr_factor(time: int) -> float:
        return decay(time) if time < warm_up else min(1.0, decay(time) * maximum / start)

    return size, lr_factor


def _max_batch_size(dataset: Sized, maximum: int) -> int:
    """Cap `maximum` at the size of the data, since no batch can be larger."""
    return min(maximum, len(RowOrder(dataset)))


def _check_integers(**values: tuple[object, int]) -> None:
    """Raise unless each (value, minimum) pair has an integer of at least that minimum."""
    for name, (value, minimum) in values.items():
        if not isinstance(value, numbers.Integral) or int(value) < minimum:
            raise OptionError(
                f"`{name}` is {value!r}, but must be a whole number, {minimum} or more."
            )
