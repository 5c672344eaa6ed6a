"""The kinds of statistic. Each reduces a quantity over a scope, and then over time."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from torch import Tensor

from trainprobe.errors import OptionError, suggest

Quantity = Literal["gradient", "weight", "update"]
Scope = Literal["global", "group", "layer", "channel", "weight"]


@dataclass(frozen=True)
class Statistic:
    """The base class of running statistics. Subclass it, and override `measure`, `fold` or both.

    Each step computes `raw = fold(raw, mean over the scope of measure(quantity), decay)`. Once a
    NaN has entered `raw`, it stays.

    Args:
        quantity: `"gradient"`, `"weight"` (before the step) or `"update"` (new weights minus old).
        scope: What one value covers: all parameters (`"global"`), a parameter `"group"`, one
            parameter tensor (`"layer"`), one index of its first dimension (`"channel"`), or one
            element (`"weight"`).
        decay: A number from 0 to 1, or the name of a parameter group's setting that holds one.
        start: The raw value before the first step.
        dampen: Whether a new value is multiplied by `1 - decay`. In SGD's momentum it is not.
        debias: Whether readings are bias-corrected, as in Adam. The stored value stays raw.

    Raises:
        OptionError: If `quantity`, `scope` or `decay` is not one of these.

    Example:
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
        """Compute what each element contributes. By default that is the element itself.

        Args:
            values: One parameter's gradient, weights or update. Do not change it.

        Returns:
            A tensor of the same shape.
        """
        return values

    def fold(self, raw: Tensor, measured: Tensor, decay: float) -> Tensor:
        """Combine this step's measurement with the past. By default this is a moving average.

        Args:
            raw: The value after the previous step. Do not change it.
            measured: The mean of `measure` over the scope.
            decay: The decay for this step, as a number.

        Returns:
            The next raw value, as a new tensor.
        """
        return (raw * decay).add_(measured, alpha=1 - decay if self.dampen else 1)


class Average(Statistic):
    """The exponential moving average: `raw = decay * raw + (1 - decay) * x`.

    It takes the arguments of `Statistic`. Without `dampen`, `raw = decay * raw + x`. With `debias`,
    a reading subtracts what is left of `start`, and divides by the sum of the weights so far. For a
    fixed decay and a start of 0, that is Adam's `raw / (1 - decay ** steps)`.

    Example:
        >>> adams_first_moment = Average("gradient", "weight", decay=0.9, debias=True)
    """


class MeanSquare(Statistic):
    """The moving average of `x ** 2`: the mean of the squares, not the square of the mean.

    It takes the arguments of `Statistic`.

    Example:
        >>> adams_second_moment = MeanSquare("gradient", "weight", decay=0.999, debias=True)
    """

    def measure(self, values: Tensor) -> Tensor:
        return values.abs().square() if values.is_complex() else values.square()


class _Unweighted(Statistic):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.debias:
            raise OptionError(f"A {type(self).__name__} is not an average. Leave `debias` out.")


class Counter(_Unweighted):
    """`start`, plus the number of steps in which the scope had the quantity.

    It takes the arguments of `Statistic`, except `debias`.

    Example:
        >>> steps_with_a_gradient = Counter("gradient", "layer")
    """

    def fold(self, raw: Tensor, measured: Tensor, decay: float) -> Tensor:
        return raw + 1


class Constant(_Unweighted):
    """Always `start`, in the shape of the scope.

    It takes the arguments of `Statistic`, except `debias`.

    Example:
        >>> one_for_each_channel = Constant(scope="channel", start=1.0)
    """

    def fold(self, raw: Tensor, measured: Tensor, decay: float) -> Tensor:
        return raw


def check_decay(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise OptionError(f"`decay` cannot be {decay!r}: it should lie between 0 and 1.")
    return float(decay)
