"""Statistics of any optimizer, in the user's own loop."""

import contextlib
import inspect
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from typing_extensions import Self

from trainprobe.errors import OptionError, suggest
from trainprobe.failure import explain
from trainprobe.reporting import events
from trainprobe.reporting.report import Report
from trainprobe.reporting.reporter import Reporter
from trainprobe.stats.layers import NORM_CHARTS, gradient_state, layer_heatmap, layer_names, ratio
from trainprobe.stats.ledger import Ledger, check_statistics
from trainprobe.stats.tensors import Change, local, norms, to_host
from trainprobe.stats.vocabulary import Statistic
from trainprobe.words import some_of
from trainprobe.wrappers import unwrapped

log = logging.getLogger(__name__)
_COLUMNS = ("step", "layer", "state", *NORM_CHARTS)


class Monitor:
    """Measures each layer on every `every`th optimizer step, and changes nothing in training.

    Events go to `on_event`, or else into `report`. `step` numbers the first step. `stats` are
    updated on the measured steps only. Gradients are those that the optimizer is given, so
    after any clipping. A layer with no gradient reads NaN, and its `state` says why. An error
    in measuring stops the monitor, with a finding, and never reaches the training loop.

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
        self._model, self._optimizers = model, _hookable(optimizer)
        self._every, self._step = every, step
        self._out = Reporter(on_event or self.report.add)
        self._state: dict[Tensor, dict[str, Any]] = {}
        self._said: set[str] = set()
        self._due = dict.fromkeys(self._optimizers, step)
        # What belongs to the step under way.
        self._stepped: set[Optimizer] = set()
        self._changes: dict[Optimizer, Change] = {}
        self._norms: dict[Tensor, dict[str, Tensor]] = {}
        self._ledger: Ledger | None = None
        self._scaled = False
        self._has_failed = False

        for column, (title, caption) in NORM_CHARTS.items():
            self._out.chart(column, layer_heatmap(column, title, caption))
        before, after = (
            torch.compiler.disable(partial(self._guarded, hook))
            for hook in (self._before, self._after)
        )
        self._hooks = [each.register_step_pre_hook(before) for each in self._optimizers]
        self._hooks += [each.register_step_post_hook(after) for each in self._optimizers]

    def read(self, name: str, layer: str | Tensor | None = None) -> Tensor:
        """A copy of a statistic, for a parameter or its name. A global one needs neither."""
        if isinstance(layer, str):
            parameters = {label: p for p, label in self._names().items()}
            if layer not in parameters:
                raise OptionError(f"There is no layer `{layer}`. {suggest(layer, parameters)}")
            layer = parameters[layer]
        return self._open_ledger().read(name, layer).clone()

    def close(self) -> None:
        """Take the hooks off. What was measured stays readable."""
        while self._hooks:
            self._hooks.pop().remove()
        self._changes.clear()
        if self._stepped:
            self._guarded(self._end_step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        # The hooks stay on after a failure, since torch is walking through them.
        if self._has_failed:
            return
        try:
            work(*arguments)
        except Exception as error:
            self._has_failed = True
            self._changes.clear()
            message = f"The monitor stopped, and training goes on: {explain(error).cause}"
            log.warning(message)
            with contextlib.suppress(Exception):  # the listener may be what failed
                self._out.finding("warning", "monitor_stopped", message)

    def _before(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if _is_inside_step(optimizer):
            return
        if optimizer in self._stepped:  # the others sat this step out
            self._end_step()
        if self._step < self._due[optimizer]:
            return
        parameters = _parameters(optimizer)
        self._ledger = self._ledger or self._open_ledger()
        with torch.no_grad():
            self._measure("weight", parameters, parameters)
            if not _gradients_come_late(optimizer, args, kwargs):
                self._measure_gradients(parameters)
        moving = [p for p in parameters if p.requires_grad or p.grad is not None]
        self._changes[optimizer] = Change(moving)

    def _after(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if _is_inside_step(optimizer):
            return
        if change := self._changes.pop(optimizer, None):
            with torch.no_grad():
                if _gradients_come_late(optimizer, args, kwargs):
                    self._measure_gradients(change.weights)
                self._measure("update", change.weights, change.finish())
            self._scaled |= hasattr(optimizer, "found_inf")
            self._due[optimizer] = (self._step // self._every + 1) * self._every
        self._stepped.add(optimizer)
        if len(self._stepped) == len(self._optimizers):
            self._end_step()

    def _measure_gradients(self, parameters: list[Tensor]) -> None:
        gradients = {p: p.grad for p in parameters if p.grad is not None}
        self._measure("gradient", list(gradients), list(gradients.values()))

    def _measure(self, quantity: Any, parameters: list[Tensor], values: Sequence[Tensor]) -> None:
        assert self._ledger
        for parameter, norm in zip(parameters, norms(values), strict=True):
            if (here := local(parameter).numel()) < parameter.numel():
                self._say_sharded()
                norm = norm * math.sqrt(parameter.numel() / max(1, here))
            if here or not parameter.numel():
                self._norms.setdefault(parameter, {})[quantity] = norm
        pairs = zip(parameters, values, strict=True)
        self._ledger.observe(quantity, (pair for pair in pairs if pair[0].requires_grad))

    def _end_step(self) -> None:
        step, ledger, measured, scaled = self._step, self._ledger, self._norms, self._scaled
        self._step, self._ledger, self._norms, self._scaled = step + 1, None, {}, False
        self._stepped.clear()
        if not ledger or not measured:
            return
        ledger.settle()
        for parameter, cells in measured.items():
            cells |= {f"stat {name}": ledger.read(name, parameter).mean() for name in self._stats}
        numbers = iter(to_host([cell for cells in measured.values() for cell in cells.values()]))
        read = {p: {key: next(numbers) for key in cells} for p, cells in measured.items()}
        layers = {name: (p, read[p]) for p, name in self._names().items() if p in read}
        rows = [cells for _, cells in layers.values()]
        self._out.rows(
            "layers",
            step=[step] * len(rows),
            layer=list(layers),
            state=[gradient_state(p, cells.get("gradient")) for p, cells in layers.values()],
            gradient_norm=[row.get("gradient", math.nan) for row in rows],
            weight_norm=[row["weight"] for row in rows],
            update_ratio=[ratio(row.get("update", 0.0), row["weight"]) for row in rows],
            **{name: [row[f"stat {name}"] for row in rows] for name in self._stats},
        )
        # Under a scaler, gradients overflow now and then by design, and the step is skipped.
        for quantity in ("weight",) if scaled else ("gradient", "weight"):
            self._warn(step, quantity, dict(zip(layers, rows, strict=True)))

    def _warn(self, step: int, quantity: str, rows: dict[str, dict[str, float]]) -> None:
        broken = [name for name, row in rows.items() if not math.isfinite(row.get(quantity, 0))]
        if broken and quantity not in self._said:
            self._said.add(quantity)
            self._out.finding(
                "error",
                f"non_finite_{quantity}",
                f"At step {step:,}, the {quantity} norm is NaN or infinite in {some_of(broken)}. "
                "Go back to an earlier checkpoint, and run the diagnose probe there for the cause.",
            )

    def _say_sharded(self) -> None:
        if "sharded" not in self._said:
            self._said.add("sharded")
            self._out.finding(
                "note",
                "sharded_weights",
                "The weights are sharded, and only this rank's shard is measured. Norms are "
                "estimates, scaled up from it to the whole layer.",
            )

    def _names(self) -> dict[Tensor, str]:
        return layer_names(self._model, (p for o in self._optimizers for p in _parameters(o)))

    def _open_ledger(self) -> Ledger:
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        return Ledger(self._stats, groups, self._state)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    listed = (p for group in optimizer.param_groups for p in group["params"])
    return [p for p in dict.fromkeys(listed) if not nn.parameter.is_lazy(p)]


def _gradients_come_late(optimizer: Optimizer, args: Any, kwargs: Any) -> bool:
    """A closure computes them inside the step, and a fused optimizer unscales them there."""
    closure = kwargs.get("closure") or any(map(callable, args[1:]))
    return bool(closure) or getattr(optimizer, "grad_scale", None) is not None


def _is_inside_step(optimizer: Optimizer) -> bool:
    """A subclass that calls `super().step()` sets the hooks off a second time."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "step" and frame.f_locals.get("self") is optimizer:
            return True
        frame = frame.f_back
    return False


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
