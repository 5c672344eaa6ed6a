"""Finding the state outside the model that training uses: a loss, a teacher, a critic, an EMA."""

import contextlib
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from trainprobe.engine.state.snapshot import holds_state, is_users_module
from trainprobe.workloads.workload import Workload

_CONTAINERS = (dict, list, tuple, deque)
# The search treats a longer container, or anything nested more deeply, as data.
_MAX_LENGTH, _MAX_DEPTH = 10_000, 8
_HOOK_TABLES = (
    *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
    *("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"),
    *("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks"),
)


@dataclass
class Companions:
    """The stateful objects, other than the model and its optimizers, that training can reach.

    They are found through the closures, globals, defaults and attributes of the workload's
    functions, and of the hooks on its model and optimizers. Data and logs are left out.
    """

    modules: list[nn.Module] = field(default_factory=list)
    #: The `modules` that are reached only through a hook.
    hooked: list[nn.Module] = field(default_factory=list)
    #: Tensors shaped like one weight, or like all weights flattened, such as an EMA's.
    shadows: list[Tensor] = field(default_factory=list)
    #: Other optimizers, schedulers and scalers.
    steppers: list[object] = field(default_factory=list)
    #: The containers that hold any of these, and the attributes of objects that do.
    holders: list[Any] = field(default_factory=list)

    @property
    def state(self) -> list[object]:
        return [*self.modules, *self.shadows, *self.steppers]


def companions_of(workload: Workload, optimizers: list[Optimizer]) -> Companions:
    search = _CompanionSearch(workload, optimizers)
    search.visit_all([workload.loss, workload.step, workload.update, workload.score], 0)
    called = len(search.found.modules)
    search.visit_all(_hooks(workload.model, optimizers), 0)
    search.found.hooked = search.found.modules[called:]
    return search.found


def _hooks(model: nn.Module, optimizers: list[Optimizer]) -> Iterator[object]:
    owners: list[Any] = [*model.modules(), *model.parameters(), sys.modules[Optimizer.__module__]]
    for optimizer in optimizers:
        while optimizer is not None:  # a wrapper's hooks are on the optimizer inside it
            owners.append(optimizer)
            yield vars(optimizer).get("step")
            optimizer = vars(optimizer).get("optimizer")  # type: ignore[assignment]
    for owner in owners:
        if isinstance(owner, Tensor):
            tables = [owner._backward_hooks, owner._post_accumulate_grad_hooks]
        else:
            tables = [vars(owner).get(name) for name in _HOOK_TABLES]
        for table in filter(None, tables):
            yield from table.values()


class _CompanionSearch:
    def __init__(self, workload: Workload, optimizers: list[Optimizer]) -> None:
        self.found = Companions()
        weights = [p for p in workload.model.parameters() if not nn.parameter.is_lazy(p)]
        self._shapes = {weight.shape for weight in weights}
        self._shapes.add(torch.Size([sum(weight.numel() for weight in weights)]))
        self._buffers = [name for name, _ in workload.model.named_buffers()]
        known = [workload.train, workload.val, *optimizers, *workload.model.modules(), *weights]
        # By id: the object, kept so that its id is not reused, and whether it leads to state.
        self._seen = {id(item): (item, False) for item in known}

    def visit_all(self, items: Iterable[object], depth: int) -> bool:
        return sum(self._visit(item, depth) for item in items) > 0

    def _visit(self, item: Any, depth: int) -> bool:
        """Search from one object, and return whether it is or holds a companion."""
        if isinstance(item, str | int | float | None) or depth > _MAX_DEPTH:
            return False
        if id(item) not in self._seen:
            self._seen[id(item)] = (item, False)
            self._seen[id(item)] = (item, self._open(item, depth + 1))
        return self._seen[id(item)][1]

    def _open(self, item: Any, depth: int) -> bool:
        if isinstance(item, nn.Module):
            self.found.modules.append(item)
        elif isinstance(item, Optimizer | LRScheduler | GradScaler):
            self.found.steppers.append(item)
        elif isinstance(item, Tensor):
            if not self._is_shadow(item):
                return False
            self.found.shadows.append(item)
        elif isinstance(item, _CONTAINERS):
            values = item.values() if isinstance(item, dict) else item
            if len(item) > _MAX_LENGTH or not self.visit_all(list(values), depth):
                return False
            self.found.holders += [] if isinstance(item, tuple) else [item]
            if isinstance(item, dict):  # a copy of the state dict has the buffers too
                named = (item[name] for name in self._buffers if isinstance(item.get(name), Tensor))
                self.found.shadows += [tensor for tensor in named if not self._is_shadow(tensor)]
        elif holds_state(item):
            return self._open_holder(item, depth)
        else:
            self.visit_all(_used_by(item), depth)
            return False
        return True

    def _open_holder(self, item: Any, depth: int) -> bool:
        attributes = list(vars(item).values())
        self.visit_all([inspect.getattr_static(item, "__call__", None)], depth)
        if not (self.visit_all(attributes, depth) or hasattr(type(item), "state_dict")):
            return False
        # Restore its counters too, and the containers that are filled on the first step.
        containers = [value for value in attributes if isinstance(value, dict | list | deque)]
        self.found.holders += [vars(item), *containers]
        return True

    def _is_shadow(self, tensor: Tensor) -> bool:
        is_plain = not (nn.parameter.is_lazy(tensor) or tensor.is_nested) and tensor.is_leaf
        return is_plain and tensor.is_floating_point() and tensor.shape in self._shapes


def _used_by(function: object) -> Iterator[object]:
    if isinstance(function, partial):
        yield from (function.func, *function.args, *function.keywords.values())
    elif inspect.ismethod(function):
        yield from (function.__self__, function.__func__)
    elif isinstance(function, FunctionType):
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                yield cell.cell_contents
        if is_users_module(str(function.__globals__.get("__name__"))):
            yield from map(function.__globals__.get, _names_in(function.__code__))
    elif is_users_module(type(function).__module__):
        yield from (getattr(function, name, None) for name in getattr(function, "__slots__", ()))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # a lambda or a comprehension
            yield from _names_in(constant)
