"""An optimizer that keeps statistics, and leaves the update rule to the user."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from trainprobe.errors import OptionError
from trainprobe.hook.tensors import WeightChange
from trainprobe.learning_rates import Group
from trainprobe.stats.accumulators import Accumulators, check_statistics
from trainprobe.stats.reductions import Statistic

UpdateRule = Callable[[Tensor, dict[str, Tensor], Group], object]


class GeneralOptimizer(Optimizer):
    """An optimizer that keeps running statistics, and passes them to your update rule.

    Statistics of gradients and weights include the current step. Statistics of updates end with the
    step before.

    Args:
        params: The parameters or parameter groups, as for any torch optimizer.
        stats: The statistics to keep, by name.
        on_step: The update rule, which replaces the method `on_step`. The default is plain SGD.
        lr: The learning rate.
        **settings: Defaults for further settings of the parameter groups.

    Raises:
        OptionError: If `lr` is negative, or `stats` or `on_step` has the wrong type.

    Example:
        >>> from trainprobe.stats import MeanSquare
        >>> def rmsprop(weight, stats, group):
        ...     weight -= group["lr"] * weight.grad / (stats["square"].sqrt() + 1e-8)
        >>> weight = torch.ones(2, requires_grad=True)
        >>> stats = {"square": MeanSquare("gradient", "weight", debias=True)}
        >>> optimizer = GeneralOptimizer([weight], stats, rmsprop, lr=0.25)
        >>> (3 * weight).sum().backward()
        >>> optimizer.step()
        >>> weight.detach(), optimizer.read("square", weight)
        (tensor([0.7500, 0.7500]), tensor([9., 9.]))
    """

    def __init__(
        self,
        params: ParamsT,
        stats: Mapping[str, Statistic] | None = None,
        on_step: UpdateRule | None = None,
        *,
        lr: float = 1e-3,
        **settings: Any,
    ) -> None:
        if not lr >= 0:
            raise OptionError(f"`lr` cannot be {lr!r}: it should be 0 or more.")
        if on_step is not None and not callable(on_step):
            raise OptionError(
                f"`on_step` cannot be {on_step!r}. Give a function of (parameter, stats, group), "
                "and give the learning rate as `lr=`."
            )
        self.stats = check_statistics(stats or {})
        if on_step is not None:
            vars(self)["on_step"] = on_step
        super().__init__(params, {"lr": lr, **settings})

    def on_step(self, parameter: Tensor, stats: dict[str, Tensor], group: Group) -> object:
        """Update one parameter in place, by plain SGD. Override this for another rule.

        Args:
            parameter: A parameter that has a gradient.
            stats: Each statistic's value for this parameter. Do not change these tensors.
            group: The parameter's group, with `lr` and the other settings.

        Returns:
            Anything: the result is ignored.
        """
        assert parameter.grad is not None
        return parameter.add_(parameter.grad, alpha=-group["lr"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the statistics, and call `on_step` for each parameter that has a gradient.

        Args:
            closure: Computes the gradients and returns the loss, as for any torch optimizer.

        Returns:
            The closure's result, or `None`.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = {p: g for g in self.param_groups for p in g["params"] if p.grad is not None}
        accumulators = self._accumulators()
        with torch.no_grad():
            accumulators.observe("gradient", ((p, p.grad) for p in groups))
            accumulators.observe("weight", ((p, p) for p in groups))
            accumulators.settle()
            change = WeightChange(list(groups) if accumulators.wants("update") else [])
            for parameter, group in groups.items():
                stats = {name: accumulators.read(name, parameter) for name in self.stats}
                self.on_step(parameter, stats, group)
            accumulators.observe("update", zip(change.weights, change.finish(), strict=True))
            accumulators.settle()
        return loss

    def read(self, name: str, parameter: Tensor | None = None) -> Tensor:
        """Return a copy of a statistic's current value.

        Args:
            name: A key of `stats`.
            parameter: One of the optimizer's parameters. A global statistic needs none.

        Returns:
            A tensor that broadcasts against the parameter.

        Raises:
            OptionError: If there is no such statistic or parameter.
        """
        return self._accumulators().read(name, parameter).clone()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the result of `state_dict()`, keeping the statistics at their saved precision."""
        super().load_state_dict(state_dict)
        # The base class rounds all state to its parameter's type, which may be half precision.
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor):
                        self.state[parameter][name] = value.to(parameter.device, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        extra = {name: value for name, value in vars(self).items() if name in ("stats", "on_step")}
        return super().__getstate__() | extra

    def _accumulators(self) -> Accumulators:
        return Accumulators(self.stats, self.param_groups, self.state)
