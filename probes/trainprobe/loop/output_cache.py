"""Cached outputs in place of forward passes, so that a loop can turn without its model's cost."""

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


class Unsaved:
    """A function of ours on the script's module. A copy or a pickle of that gets `instead`."""

    def __init__(
        self, function: Callable[..., Any], instead: Callable[..., Any] = _nothing
    ) -> None:
        self._function, self.__wrapped__ = function, instead

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.__wrapped__,)


class OutputCache:
    """A module runs once for each shape of its inputs. Each keeps about `size` outputs."""

    def __init__(
        self, modules: Iterable[nn.Module], size: int, *, when_evaluating: bool = True
    ) -> None:
        self._modules, self._when_evaluating = list(modules), when_evaluating
        self._size = size * len(self._modules)
        self._outputs: dict[object, Any] = {}

    @contextmanager
    def answering(self, on_call: Callable[[nn.Module, Any], None] | None = None) -> Iterator[None]:
        own = [vars(module).get("forward") for module in self._modules]
        for module in self._modules:
            answer = partial(self._answer, module, module.forward, on_call)
            vars(module)["forward"] = Unsaved(answer, module.forward)
        try:
            yield
        finally:
            for module, forward in zip(self._modules, own, strict=True):
                vars(module).pop("forward", None)
                vars(module).update({"forward": forward} if forward else {})

    def _answer(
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
            self._outputs[key] = _each_tensor(_without_graph, forward(*args, **kwargs))
        return _each_tensor(Tensor.clone, self._outputs[key])


def _each_tensor(change: Callable[[Tensor], Tensor], output: Any) -> Any:
    if isinstance(output, Tensor):  # the usual cases, which a dry run meets at every step
        return change(output)
    if type(output) is tuple:
        return tuple(_each_tensor(change, part) for part in output)
    return tree_map_only(Tensor, change, output)


def _without_graph(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)
