"""Measures the norms of each layer's weights, gradients and updates, under any optimizer."""

import contextlib
import inspect
import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..tensors import WeightChange, local, norms, to_host
from .naming import NORM_CHARTS, gradient_state, heatmap_fields, layer_names, ratio

log = logging.getLogger(__name__)
_MAX_NAMED_LAYERS = 5


class LayerMonitor:
    """Hooks into the optimizers, and measures every layer once in `every` steps.

    `emit` receives each event as a JSON-compatible dict. A subclass may add columns.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizers: list[Optimizer],
        emit: Callable[[dict[str, Any]], None],
        every: int = 50,
        step: int = 0,
    ) -> None:
        self._model, self._optimizers, self._emit = model, optimizers, emit
        self._every, self._step = every, step
        self._reported: set[str] = set()
        self._next_due = dict.fromkeys(self._optimizers, step)
        # State of the current step.
        self._stepped: set[Optimizer] = set()
        self._changes: dict[Optimizer, WeightChange] = {}
        self._norms: dict[Tensor, dict[str, Tensor]] = {}
        self._scaled = False
        self._has_failed = False

        for column, (title, caption) in NORM_CHARTS.items():
            emit({"type": "chart", "name": column, "chart": heatmap_fields(column, title, caption)})
        before, after = (
            torch.compiler.disable(partial(self._guarded, hook))
            for hook in (self._before_step, self._after_step)
        )
        self._hooks = [each.register_step_pre_hook(before) for each in self._optimizers]
        self._hooks += [each.register_step_post_hook(after) for each in self._optimizers]

    def close(self) -> None:
        """Remove the hooks. What was measured stays readable."""
        while self._hooks:
            self._hooks.pop().remove()
        self._changes.clear()
        if self._stepped:
            self._guarded(self._end_step)

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """Call `work`. If it raises, stop monitoring and let training continue."""
        # The hooks stay registered after a failure, because torch is iterating over them.
        if self._has_failed:
            return
        try:
            work(*arguments)
        except Exception as error:
            self._has_failed = True
            self._changes.clear()
            message = f"The monitor stopped, and training goes on: {self._cause(error)}"
            log.warning(message)
            with contextlib.suppress(Exception):  # `emit` may be what failed
                self._finding("warning", "monitor_stopped", message)

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if _is_inside_step(optimizer):
            return
        if optimizer in self._stepped:  # the other optimizers skipped the last step
            self._end_step()
        if self._step < self._next_due[optimizer]:
            return
        parameters = _parameters(optimizer)
        with torch.no_grad():
            self._measure("weight", parameters, parameters)
            if not _gradients_ready_after_step(optimizer, args, kwargs):
                self._measure_gradients(parameters)
        trainable = [p for p in parameters if p.requires_grad or p.grad is not None]
        self._changes[optimizer] = WeightChange(trainable)

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if _is_inside_step(optimizer):
            return
        if change := self._changes.pop(optimizer, None):
            with torch.no_grad():
                if _gradients_ready_after_step(optimizer, args, kwargs):
                    self._measure_gradients(change.weights)
                self._measure("update", change.weights, change.finish())
            self._scaled |= hasattr(optimizer, "found_inf")
            self._next_due[optimizer] = (self._step // self._every + 1) * self._every
        self._stepped.add(optimizer)
        if len(self._stepped) == len(self._optimizers):
            self._end_step()

    def _measure_gradients(self, parameters: list[Tensor]) -> None:
        gradients = {p: p.grad for p in parameters if p.grad is not None}
        self._measure("gradient", list(gradients), list(gradients.values()))

    def _measure(self, quantity: Any, parameters: list[Tensor], values: Sequence[Tensor]) -> None:
        for parameter, norm in zip(parameters, norms(values), strict=True):
            if (local_size := local(parameter).numel()) < parameter.numel():
                self._report_sharding()
                norm = norm * math.sqrt(parameter.numel() / max(1, local_size))
            if local_size or not parameter.numel():
                self._norms.setdefault(parameter, {})[quantity] = norm

    def _end_step(self) -> None:
        step, measured, scaled = self._step, self._norms, self._scaled
        self._step, self._norms, self._scaled = step + 1, {}, False
        self._stepped.clear()
        if not measured:
            return
        columns = self._add_columns(measured)
        numbers = iter(to_host([cell for cells in measured.values() for cell in cells.values()]))
        read = {p: {key: next(numbers) for key in cells} for p, cells in measured.items()}
        layers = {name: (p, read[p]) for p, name in self._names().items() if p in read}
        rows = [cells for _, cells in layers.values()]
        states = [gradient_state(p, cells.get("gradient")) for p, cells in layers.values()]
        table = {
            "step": [step] * len(rows),
            "gradient_norm": [row.get("gradient", math.nan) for row in rows],
            "weight_norm": [row["weight"] for row in rows],
            "update_ratio": [ratio(row.get("update", 0.0), row["weight"]) for row in rows],
            **{name: [row[key] for row in rows] for name, key in columns.items()},
        }
        text = {"layer": list(layers), "state": states}
        self._emit({"type": "rows", "series": "layers", "numbers": table, "text": text})
        # Under a GradScaler, occasional gradient overflows are normal, and the step is skipped.
        for quantity in ("weight",) if scaled else ("gradient", "weight"):
            self._report_non_finite(step, quantity, dict(zip(layers, rows, strict=True)))

    def _add_columns(self, measured: dict[Tensor, dict[str, Tensor]]) -> dict[str, str]:
        """Add a subclass's values to `measured`, and return the key of each by column name."""
        return {}

    def _cause(self, error: Exception) -> str:
        return f"{type(error).__name__}: {error}"

    def _finding(self, severity: str, code: str, message: str) -> None:
        self._emit({"type": "finding", "severity": severity, "code": code, "message": message})

    def _report_non_finite(
        self, step: int, quantity: str, rows: dict[str, dict[str, float]]
    ) -> None:
        non_finite = [name for name, row in rows.items() if not math.isfinite(row.get(quantity, 0))]
        if non_finite and quantity not in self._reported:
            self._reported.add(quantity)
            named = ", ".join(non_finite[:_MAX_NAMED_LAYERS])
            rest = len(non_finite) - _MAX_NAMED_LAYERS
            named += f" and {rest} more" if rest > 0 else ""
            self._finding(
                "error",
                f"non_finite_{quantity}",
                f"At step {step:,}, the {quantity} norm is NaN or infinite in {named}. "
                "Go back to an earlier checkpoint, and run the diagnose probe there for the cause.",
            )

    def _report_sharding(self) -> None:
        if "sharded" not in self._reported:
            self._reported.add("sharded")
            self._finding(
                "note",
                "sharded_weights",
                "The weights are sharded, and only this rank's shard is measured. Norms are "
                "estimates, scaled up from it to the whole layer.",
            )

    def _names(self) -> dict[Tensor, str]:
        return layer_names(self._model, (p for o in self._optimizers for p in _parameters(o)))


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    listed = (p for group in optimizer.param_groups for p in group["params"])
    return [p for p in dict.fromkeys(listed) if not nn.parameter.is_lazy(p)]


def _gradients_ready_after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> bool:
    """Return whether the step computes the gradients (a closure) or unscales them (fused AMP)."""
    closure = kwargs.get("closure") or any(map(callable, args[1:]))
    return bool(closure) or getattr(optimizer, "grad_scale", None) is not None


def _is_inside_step(optimizer: Optimizer) -> bool:
    """Return whether the hooks are firing a second time, from a subclass's `super().step()`."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_code.co_name == "step" and frame.f_locals.get("self") is optimizer:
            return True
        frame = frame.f_back
    return False
