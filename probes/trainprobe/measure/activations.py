"""Observing the inputs of a model's ReLU-like functions, whether modules or plain calls."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trainprobe.engine.optional import eagerly

_RELU_LIKE = {"relu", "relu6", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu"}
_RELU_LIKE |= {"gelu", "silu", "mish", "hardswish"}
#: Called with the layer's name, the function's name, and its input before any in-place change.
ActivationObserver = Callable[[str, str, Tensor], None]


@contextmanager
def running_modules(model: nn.Module) -> Iterator[list[str]]:
    """Yield a live stack of the names of the modules whose forward pass is running."""
    stack: list[str] = []

    def leave(*_: Any) -> None:
        del stack[-1:]

    with ExitStack() as hooks:
        hooks.enter_context(eagerly())
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                enter = module.register_forward_pre_hook(lambda *_, name=name: stack.append(name))
                hooks.enter_context(enter)
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield stack


@contextmanager
def watching_activations(model: nn.Module, observe: ActivationObserver) -> Iterator[None]:
    """Observe one forward pass. A module's second activation is named `module#2`."""
    with running_modules(model) as stack, _ActivationMode(stack, observe):
        yield


class _ActivationMode(TorchFunctionMode):
    def __init__(self, stack: list[str], observe: ActivationObserver) -> None:
        super().__init__()
        self._stack, self._observe = stack, observe
        self._calls: Counter[str] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        function = getattr(func, "__name__", "").rstrip("_")
        if function in _RELU_LIKE and self._stack and args:
            layer = self._stack[-1] or "model"
            self._calls[layer] += 1
            suffix = f"#{self._calls[layer]}" if self._calls[layer] > 1 else ""
            self._observe(layer + suffix, function, args[0].detach())
        return func(*args, **(kwargs or {}))
