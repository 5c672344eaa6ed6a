"""An optimizer that keeps statistics, and leaves the update to a rule of the user's."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from trainprobe.errors import OptionError
from trainprobe.hook.tensors import Change
from trainprobe.rates import Group
from trainprobe.stats.ledger import Ledger, check_statistics
from trainprobe.stats.vocabulary import Statistic

UpdateRule = Callable[[Tensor, dict[str, Tensor], Group], object]


class GeneralOptimizer(Optimizer):
    """Calls `on_step(parameter, stats, group)` for each parameter that has a gradient.

    Pass the rule, or override the method. It changes the parameter in place, and must not change
    `stats`. Statistics of gradients and weights include this step, and those of updates end with
    the one before. Further keywords are the groups' default settings.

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
                "and give the rate as `lr=`."
            )
        self.stats = check_statistics(stats or {})
        if on_step is not None:
            vars(self)["on_step"] = on_step
        super().__init__(params, {"lr": lr, **settings})

    def on_step(self, parameter: Tensor, stats: dict[str, Tensor], group: Group) -> object:
        """Plain SGD."""
        assert parameter.grad is not None
        return parameter.add_(parameter.grad, alpha=-group["lr"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = {p: g for g in self.param_groups for p in g["params"] if p.grad is not None}
        ledger = self._ledger()
        with torch.no_grad():
            ledger.observe("gradient", ((p, p.grad) for p in groups))
            ledger.observe("weight", ((p, p) for p in groups))
            ledger.settle()
            change = Change(list(groups) if ledger.wants("update") else [])
            for parameter, group in groups.items():
                stats = {name: ledger.read(name, parameter) for name in self.stats}
                self.on_step(parameter, stats, group)
            ledger.observe("update", zip(change.weights, change.finish(), strict=True))
            ledger.settle()
        return loss

    def read(self, name: str, parameter: Tensor | None = None) -> Tensor:
        """A copy of the value that applies to a parameter. A global statistic needs none."""
        return self._ledger().read(name, parameter).clone()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # The base class rounds all state to its parameter's type, which may be half precision.
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor):
                        self.state[parameter][name] = value.to(parameter.device, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name in ("stats", "on_step")}
        return super().__getstate__() | own

    def _ledger(self) -> Ledger:
        return Ledger(self.stats, self.param_groups, self.state)
