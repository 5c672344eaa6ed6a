"""Reading the second moment, by which an Adam-like optimizer divides its gradients."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor
from torch.optim import Optimizer

from trainprobe.engine.optimizers import local_optimizer
from trainprobe.hook.tensors import dense, local


class SecondMoment(NamedTuple):
    """The step is divided by `root + epsilon`."""

    root: Tensor
    epsilon: float

    def damped(self) -> tuple[int, int]:
        """Count the weights whose step epsilon at least halves, and all that had a gradient."""
        touched = self.root > 0
        return int((touched & (self.root < self.epsilon)).sum()), int(touched.sum())


class SecondMoments:
    """Finds second moments by their state keys, which other libraries share with torch."""

    def __init__(self, optimizers: Iterable[Optimizer]) -> None:
        self._owners = {
            parameter: (optimizer, group)
            for optimizer in map(local_optimizer, optimizers)
            for group in optimizer.param_groups
            if isinstance(group.get("eps"), int | float)
            for parameter in group["params"]
        }

    def of(self, parameter: Tensor) -> SecondMoment | None:
        if parameter not in self._owners:
            return None
        optimizer, group = self._owners[parameter]
        square = _mean_square(optimizer.state.get(parameter, {}), group)
        if square is None or square.shape != local(parameter).shape:
            return None
        return SecondMoment(square.sqrt(), group["eps"])


def _mean_square(state: dict[str, Any], group: dict[str, Any]) -> Tensor | None:
    if "exp_avg_sq" in state and "betas" in group:
        square = dense(state.get("max_exp_avg_sq", state["exp_avg_sq"]))
        steps = float(state.get("step", group.get("step", 0)))
        return square / (1 - float(group["betas"][1]) ** steps if steps else 1)
    if "exp_inf" in state:
        return dense(state["exp_inf"]).square()
    if "square_avg" in state and "acc_delta" not in state:  # Adadelta has a numerator too
        square = dense(state["square_avg"])
        if "grad_avg" in state:
            return (square - dense(state["grad_avg"]).square()).clamp(min=0)
        return square
    return dense(state["sum"]) if "sum" in state else None
