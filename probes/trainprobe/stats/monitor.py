"""Per-layer statistics for any optimizer, in the user's training loop."""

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
from trainprobe.stats.accumulators import Accumulators, check_statistics
from trainprobe.stats.reductions import Statistic

_COLUMNS = ("step", "layer", "state", *NORM_CHARTS)
_EVENT: TypeAdapter[events.AnyEvent] = TypeAdapter(events.Event)


class Monitor(LayerMonitor):
    """Measures each layer's gradient, weights and update, without changing the training.

    Gradients are measured as the optimizer receives them, so after any clipping. A layer with no
    gradient reads NaN, and its `state` column gives the reason. An error in measuring stops the
    monitor with a finding, and never reaches the training loop. `close()`, or the end of a `with`
    block, removes the hooks.

    Args:
        model: The model, which gives the layers their names.
        optimizer: An optimizer, or a list of them.
        every: Measure the first step, and each step whose number is a multiple of this.
        stats: More statistics to keep, by name. They are updated on measured steps only.
        on_event: Called with each event, instead of adding it to `report`.
        step: The number of the first step, for a resumed run.

    Attributes:
        report: The measurements so far, in the series `"layers"`, and any findings.

    Raises:
        OptionError: If an argument is unusable, or a statistic has the name of a built-in column.

    Example:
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
        #: Set only while a step is being measured.
        self._accumulators: Accumulators | None = None
        listener = on_event or self.report.add

        def emit(event: dict[str, Any]) -> None:
            listener(_EVENT.validate_python(event))

        super().__init__(model, _unwrap_optimizers(optimizer), emit, every, step)

    def read(self, name: str, layer: str | Tensor | None = None) -> Tensor:
        """Return a copy of a statistic's current value.

        Args:
            name: A key of `stats`.
            layer: A parameter, or its name. A global statistic needs none.

        Returns:
            A tensor that broadcasts against the parameter.

        Raises:
            OptionError: If there is no such statistic or layer.
        """
        if isinstance(layer, str):
            parameters = {label: p for p, label in self._names().items()}
            if layer not in parameters:
                raise OptionError(f"There is no layer `{layer}`. {suggest(layer, parameters)}")
            layer = parameters[layer]
        return self._new_accumulators().read(name, layer).clone()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _measure(self, quantity: Any, parameters: list[Tensor], values: Sequence[Tensor]) -> None:
        super()._measure(quantity, parameters, values)
        self._accumulators = self._accumulators or self._new_accumulators()
        pairs = zip(parameters, values, strict=True)
        self._accumulators.observe(quantity, (pair for pair in pairs if pair[0].requires_grad))

    def _add_columns(self, measured: dict[Tensor, dict[str, Tensor]]) -> dict[str, str]:
        accumulators, self._accumulators = self._accumulators or self._new_accumulators(), None
        accumulators.settle()
        columns = {name: f"stat {name}" for name in self._stats}
        for parameter, cells in measured.items():
            cells |= {
                key: accumulators.read(name, parameter).mean() for name, key in columns.items()
            }
        return columns

    def _cause(self, error: Exception) -> str:
        return explain(error).cause

    def _new_accumulators(self) -> Accumulators:
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        return Accumulators(self._stats, groups, self._state)


def _unwrap_optimizers(given: Any) -> list[Optimizer]:
    optimizers = list(given) if isinstance(given, Sequence) else [given]
    if not optimizers or not all(isinstance(each, Optimizer) for each in optimizers):
        raise OptionError(
            f"`optimizer` cannot be {given!r}. Give a torch.optim.Optimizer, or a list of them."
        )
    return list(dict.fromkeys(map(unwrapped, optimizers)))


def _check(model: object, every: object, step: object, stats: Mapping[str, Statistic]) -> None:
    if not isinstance(model, nn.Module):
        raise OptionError(f"`model` cannot be a {type(model).__name__}. Give the nn.Module.")
    for name, value, minimum in (("every", every, 1), ("step", step, 0)):
        if not isinstance(value, int) or value < minimum:
            raise OptionError(f"`{name}` cannot be {value!r}: give a whole number from {minimum}.")
    if taken := [name for name in stats if name in _COLUMNS]:
        raise OptionError(f"`{taken[0]}` is one of the monitor's columns. Rename that statistic.")
