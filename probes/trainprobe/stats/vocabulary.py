"""What a statistic is: a quantity, a scope, and a way to reduce them over time."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from torch import Tensor

from trainprobe.errors import OptionError, suggest

Quantity = Literal["gradient", "weight", "update"]
Scope = Literal["global", "group", "layer", "channel", "weight"]


@dataclass(frozen=True)
class Statistic:
    """Each step: `raw = fold(raw, mean over the scope of measure(quantity), decay)`.

    Subclass it, and override `measure`, `fold` or both. A layer is one parameter tensor, and a
    channel is one index of its first dimension. `decay` is a number, or the name of a parameter
    group's setting that holds one. A NaN that is folded in stays in.

    >>> class Size(Statistic):
    ...     def measure(self, values):
    ...         return values.abs()
    >>> Size("update", "channel", decay=0.99).scope
    'channel'
    """

    quantity: Quantity = "gradient"
    scope: Scope = "layer"
    _: KW_ONLY
    decay: float | str = 0.9
    start: float = 0.0
    dampen: bool = True
    debias: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("quantity", get_args(Quantity)), ("scope", get_args(Scope))):
            if (value := getattr(self, name)) not in choices:
                raise OptionError(f"`{name}` cannot be {value!r}. {suggest(str(value), choices)}")
        if not isinstance(self.decay, str):
            check_decay(self.decay)
        elif self.scope == "global":
            raise OptionError(
                f"A global statistic belongs to no group, so it cannot take its decay from the "
                f"setting {self.decay!r}. Give `decay` as a number."
            )

    def measure(self, values: Tensor) -> Tensor:
        """What each element contributes, in a tensor of the same shape. Leave `values` alone."""
        return values

    def fold(self, raw: Tensor, measured: Tensor, decay: float) -> Tensor:
        """The next raw value, as a new tensor."""
        return (raw * decay).add_(measured, alpha=1 - decay if self.dampen else 1)


class Average(Statistic):
    """`raw = decay * raw + (1 - decay) * x`; without `dampen`, `raw = decay * raw + x`.

    With `debias`, a reading drops what is left of `start` and divides by the sum of the weights
    so far. For a fixed decay from 0, that is Adam's `raw / (1 - decay ** steps)`.
    """


class MeanSquare(Statistic):
    """The running average of `x ** 2`: the mean of the squares, never the square of the mean."""

    def measure(self, values: Tensor) -> Tensor:
        return values.abs().square() if values.is_complex() else values.square()


class _Unweighted(Statistic):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.debias:
            raise OptionError(f"A {type(self).__name__} is no average. Leave `debias` out.")


class Counter(_Unweighted):
    """`start`, plus the number of steps in which the scope had the quantity."""

    def fold(self, raw: Tensor, measured: Tensor, decay: float) -> Tensor:
        return raw + 1


class Constant(_Unweighted):
    """`start`, in the shape of the scope."""

    def fold(self, raw: Tensor, measured: Tensor, decay: float) -> Tensor:
        return raw


def check_decay(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise OptionError(f"`decay` cannot be {decay!r}: it should lie between 0 and 1.")
    return float(decay)
