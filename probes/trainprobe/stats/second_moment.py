"""What an Adam-like optimizer divides its gradients by."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor
from torch.optim import Optimizer

from trainprobe.stats.tensors import dense


class SecondMoment(NamedTuple):
    """The step is divided by `root + epsilon`."""

    root: Tensor
    epsilon: float

    def damped(self) -> tuple[int, int]:
        """How many weights have their step halved or worse, and how many ever had a gradient."""
        touched = self.root > 0
        return int((touched & (self.root < self.epsilon)).sum()), int(touched.sum())


def second_moment(optimizers: Iterable[Optimizer], parameter: Tensor) -> SecondMoment | None:
    """It goes by the names in the state, which other libraries' optimizers share with torch's."""
    for optimizer in optimizers:
        if not (state := optimizer.state.get(parameter)):
            continue
        groups = (g for g in optimizer.param_groups if any(p is parameter for p in g["params"]))
        group = next(groups, {})
        if not isinstance(epsilon := group.get("eps"), int | float):
            continue
        if "exp_avg_sq" in state and "betas" in group:
            square = dense(state.get("max_exp_avg_sq", state["exp_avg_sq"]))
            steps = float(state.get("step", group.get("step", 0)))
            square = square / (1 - float(group["betas"][1]) ** steps if steps else 1)
        elif "exp_inf" in state:
            square = dense(state["exp_inf"]).square()
        elif "square_avg" in state and "acc_delta" not in state:  # Adadelta has a numerator too
            square = dense(state["square_avg"])
            if "grad_avg" in state:
                square = (square - dense(state["grad_avg"]).square()).clamp(min=0)
        elif "sum" in state:
            square = dense(state["sum"])
        else:
            continue
        if square.shape == parameter.shape:
            return SecondMoment(square.sqrt(), epsilon)
    return None
