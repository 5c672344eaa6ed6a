"""Tracing one forward pass, operation by operation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trainprobe.engine.data.batches import is_finite, tensors_in
from trainprobe.engine.optional import without_warnings
from trainprobe.engine.trainer import Trainer
from trainprobe.measure.activations import running_modules

#: Called with the module's name (`None` outside the model), and the operation's name, inputs and
#: outputs.
OperationObserver = Callable[[str | None, str, list[Tensor], list[Tensor]], None]
_SOFTMAX_LOSSES = {"cross_entropy", "log_softmax"}
_DIFFERENCES = {"sub", "rsub", "subtract", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}


def place(module: str | None) -> str:
    """Name a module for a message."""
    return "the loss" if module is None else f"`{module}`" if module else "the model's `forward`"


def traced_loss(trainer: Trainer, batch: Any, observe: OperationObserver) -> Tensor:
    trainer.charge_evaluation(trainer.count(batch))
    # Training has already shown any warnings.
    with running_modules(trainer.model) as stack, _Tracer(stack, observe), without_warnings():
        return trainer.loss(batch)


class _Tracer(TorchFunctionMode):
    def __init__(self, stack: list[str], observe: OperationObserver) -> None:
        super().__init__()
        self._stack, self._observe = stack, observe

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor | tuple | list):
            name = getattr(func, "__name__", "").strip("_")
            inputs, outputs = list(tensors_in([args, kwargs])), list(tensors_in(result))
            self._observe(self._stack[-1] if self._stack else None, name, inputs, outputs)
        return result


@dataclass
class Wiring:
    """An observer that records how the model and the loss are connected."""

    weights: set[Tensor]
    #: The weights in the order of their first use.
    used: dict[Tensor, None] = field(default_factory=dict)
    #: For each operation on a weight matrix: its module, and its input's and output's RMS.
    scales: list[tuple[str, float | None, float]] = field(default_factory=list)
    #: A sigmoid or softmax whose output was squashed again, and the operation that did so.
    squashed_twice: tuple[str, str] | None = None
    #: An operation that broadcast each output against each target, and the two shapes.
    broadcast: tuple[str, tuple[int, ...], tuple[int, ...]] | None = None

    def __call__(
        self, module: str | None, name: str, inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        if not inputs or not outputs:
            return
        weights = [tensor for tensor in inputs if tensor in self.weights]
        self.used |= dict.fromkeys(weights)
        if any(weight.dim() > 1 for weight in weights) and inputs[0] not in self.weights:
            self.scales.append((place(module), rms(inputs[0]), rms(outputs[0]) or 0.0))
        if inputs[0].requires_grad and not self.squashed_twice:
            self.squashed_twice = _squashed_twice(module, name, inputs[0])
        if name in _DIFFERENCES and not module and len(inputs) > 1 and _pairs_all(*inputs[:2]):
            output, target = sorted(inputs[:2], key=lambda tensor: not tensor.requires_grad)
            self.broadcast = (name, tuple(output.shape), tuple(target.shape))


def rms(tensor: Tensor) -> float | None:
    if not tensor.is_floating_point() or tensor.layout is not torch.strided or tensor.is_nested:
        return None
    return float(tensor.detach().float().square().mean().sqrt())


def _squashed_twice(module: str | None, name: str, given: Tensor) -> tuple[str, str] | None:
    if name == "binary_cross_entropy_with_logits":
        node: Any = given.grad_fn
        while node and node.name().startswith(("View", "Squeeze", "Reshape", "Select", "ToCopy")):
            node = node.next_functions[0][0]
        return ("sigmoid", name) if node and node.name().startswith("Sigmoid") else None
    if name not in _SOFTMAX_LOSSES and (name != "softmax" or module is not None):
        return None
    values = given.detach().float()
    if not values.dim() or not values.numel() or values.min() < 0:
        return None
    sums = (values.sum(dim) for dim in range(values.dim()) if values.size(dim) > 1)
    return ("softmax", name) if any((total - 1).abs().max() < 0.01 for total in sums) else None


def _pairs_all(one: Tensor, other: Tensor) -> bool:
    """Detect an accidental broadcast, as of (N, 1) with (N,). A pairwise loss has equal ranks."""
    if one.requires_grad == other.requires_grad or one.dim() == other.dim():
        return False
    same_size = one.numel() == other.numel()
    return same_size and torch.broadcast_shapes(one.shape, other.shape).numel() > one.numel()


class NonFiniteOrigins:
    """An observer that follows NaN and infinity back to the operation that made them.

    A mask's infinities are never blamed, because the trail ends at the softmax that absorbs them.
    """

    def __init__(self) -> None:
        self.forward: dict[Tensor, str] = {}
        self.backward: str | None = None

    def __call__(
        self, module: str | None, name: str, inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        here = f"`{name}` in {place(module)}"
        for output in outputs:
            if output.grad_fn:
                output.grad_fn.register_hook(lambda made, got: self._check(here, made, got))
            if is_finite(output):
                self.forward.pop(output, None)
                continue
            tainted = [tensor for tensor in inputs if tensor in self.forward]
            tainted.sort(key=lambda tensor: not tensor.isnan().any())
            self.forward[output] = self.forward[tainted[0]] if tainted else here

    def _check(self, here: str, made: Any, got: Any) -> None:
        if not self.backward and is_finite(got) and not is_finite(made):
            self.backward = here
