"""Cached outputs in place of forward passes, so that a loop can run without its model's cost."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from trainprobe.engine.data.batches import tensors_in


def _nothing(*_: Any) -> None:
    pass


class TransientHook:
    """A function that we put on the script's module, and that must not be saved with it.

    If the script copies or pickles the module, the copy gets `instead`.
    """

    def __init__(
        self, function: Callable[..., Any], instead: Callable[..., Any] = _nothing
    ) -> None:
        self._function, self.__wrapped__ = function, instead

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.__wrapped__,)


class OutputCache:
    """Runs each module once for each shape of its inputs, and keeps `size` outputs per module."""

    def __init__(
        self, modules: Iterable[nn.Module], size: int, *, when_evaluating: bool = True
    ) -> None:
        self._modules, self._when_evaluating = list(modules), when_evaluating
        self._size = size * len(self._modules)
        self._outputs: dict[object, Any] = {}

    @contextmanager
    def installed(self, on_call: Callable[[nn.Module, Any], None] | None = None) -> Iterator[None]:
        """Replace each module's `forward` with the cached one, for the length of the block."""
        originals = [vars(module).get("forward") for module in self._modules]
        for module in self._modules:
            cached = partial(self._forward, module, module.forward, on_call)
            vars(module)["forward"] = TransientHook(cached, module.forward)
        try:
            yield
        finally:
            for module, forward in zip(self._modules, originals, strict=True):
                vars(module).pop("forward", None)
                vars(module).update({"forward": forward} if forward else {})

    def _forward(
        self, module: nn.Module, forward: Any, on_call: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if on_call:
            on_call(module, args)
        if not self._size or not (self._when_evaluating or module.training):
            return forward(*args, **kwargs)
        shapes = tuple(tensor.shape for tensor in tensors_in((args, kwargs)))
        key = (id(module), module.training, torch.is_grad_enabled(), shapes)
        if key not in self._outputs:
            if len(self._outputs) >= self._size:
                del self._outputs[next(iter(self._outputs))]
            self._outputs[key] = _map_tensors(_without_graph, forward(*args, **kwargs))
        return _map_tensors(Tensor.clone, self._outputs[key])


def _map_tensors(change: Callable[[Tensor], Tensor], output: Any) -> Any:
    if isinstance(output, Tensor):  # the usual cases, which a dry run meets at every step
        return change(output)
    if type(output) is tuple:
        return tuple(_map_tensors(change, part) for part in output)
    return tree_map_only(Tensor, change, output)


def _without_graph(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)
