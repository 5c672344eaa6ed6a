"""Statistics of any optimizer, in the user's own loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor, nn
from torch.optim import Optimizer
from typing_extensions import Self

from trainprobe.errors import OptionError, suggest
from trainprobe.failure import explain
from trainprobe.hook.layers.monitor import LayerMonitor
from trainprobe.hook.layers.naming import NORM_CHARTS
from trainprobe.hook.wrappers import unwrapped
from trainprobe.reporting import events
from trainprobe.reporting.report import Report
from trainprobe.stats.ledger import Ledger, check_statistics
from trainprobe.stats.vocabulary import Statistic

_COLUMNS = ("step", "layer", "state", *NORM_CHARTS)
_EVENT: TypeAdapter[events.AnyEvent] = TypeAdapter(events.Event)


class Monitor(LayerMonitor):
    """Measures each layer on every `every`th optimizer step, and changes nothing in training.

    Events go to `on_event`, or else into `report`. `step` numbers the first step. `stats` are
    updated on the measured steps only. Gradients are those that the optimizer is given, so
    after any clipping. A layer with no gradient reads NaN, and its `state` says why. An error
    in measuring stops the monitor, with a finding, and never reaches the training loop.

    >>> import torch
    >>> model = nn.Linear(2, 1)
    >>> optimizer = torch.optim.Adam(model.parameters())
    >>> with Monitor(model, optimizer, every=1) as monitor:
    ...     model(torch.ones(2)).backward()
    ...     optimizer.step()
    >>> layers = monitor.report.series["layers"]
    >>> layers["layer"], [round(norm, 2) for norm in layers["gradient_norm"]]
    (['weight', 'bias'], [1.41, 1.0])
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | Sequence[Optimizer],
        every: int = 50,
        *,
        stats: Mapping[str, Statistic] | None = None,
        on_event: Callable[[events.AnyEvent], None] | None = None,
        step: int = 0,
    ) -> None:
        self._stats = check_statistics(stats or {})
        _check(model, every, step, self._stats)
        self.report = Report()
        self._state: dict[Tensor, dict[str, Any]] = {}
        #: Of the step under way.
        self._ledger: Ledger | None = None
        listener = on_event or self.report.add

        def emit(event: dict[str, Any]) -> None:
            listener(_EVENT.validate_python(event))

        super().__init__(model, _hookable(optimizer), emit, every, step)

    def read(self, name: str, layer: str | Tensor | None = None) -> Tensor:
        """A copy of a statistic, for a parameter or its name. A global one needs neither."""
        if isinstance(layer, str):
            parameters = {label: p for p, label in self._names().items()}
            if layer not in parameters:
                raise OptionError(f"There is no layer `{layer}`. {suggest(layer, parameters)}")
            layer = parameters[layer]
        return self._open_ledger().read(name, layer).clone()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _measure(self, quantity: Any, parameters: list[Tensor], values: Sequence[Tensor]) -> None:
        super()._measure(quantity, parameters, values)
        self._ledger = self._ledger or self._open_ledger()
        pairs = zip(parameters, values, strict=True)
        self._ledger.observe(quantity, (pair for pair in pairs if pair[0].requires_grad))

    def _add_columns(self, measured: dict[Tensor, dict[str, Tensor]]) -> dict[str, str]:
        ledger, self._ledger = self._ledger or self._open_ledger(), None
        ledger.settle()
        columns = {name: f"stat {name}" for name in self._stats}
        for parameter, cells in measured.items():
            cells |= {key: ledger.read(name, parameter).mean() for name, key in columns.items()}
        return columns

    def _cause(self, error: Exception) -> str:
        return explain(error).cause

    def _open_ledger(self) -> Ledger:
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        return Ledger(self._stats, groups, self._state)


def _hookable(given: Any) -> list[Optimizer]:
    optimizers = list(given) if isinstance(given, Sequence) else [given]
    if not optimizers or not all(isinstance(each, Optimizer) for each in optimizers):
        raise OptionError(
            f"`optimizer` cannot be {given!r}. Give a torch.optim.Optimizer, or a list of them."
        )
    return list(dict.fromkeys(map(unwrapped, optimizers)))


def _check(model: object, every: object, step: object, stats: Mapping[str, Statistic]) -> None:
    if not isinstance(model, nn.Module):
        raise OptionError(f"`model` cannot be a {type(model).__name__}. Give the nn.Module.")
    for name, value, least in (("every", every, 1), ("step", step, 0)):
        if not isinstance(value, int) or value < least:
            raise OptionError(f"`{name}` cannot be {value!r}: give a whole number from {least}.")
    if taken := [name for name in stats if name in _COLUMNS]:
        raise OptionError(f"`{taken[0]}` is one of the monitor's columns. Rename that statistic.")
