"""Restoring live objects exactly as they were, any number of times."""

import copy
import inspect
import random
import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from trainprobe.engine.optional import is_array, np
from trainprobe.engine.randomness import RandomState
from trainprobe.engine.ranks import reshard
from trainprobe.engine.state.backup import Place, TensorBackup
from trainprobe.tracebacks import is_library_file, is_trainprobe_file

_STATEFUL = (
    nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    torch.amp.GradScaler,
    SimpleNamespace,
)
_CONTAINERS = (dict, list, set, deque)
_ATOMS = (type(None), bool, int, float, str)


class Snapshot:
    """Records everything that can be reached from some objects, and the global generators.

    It relies on no attribute's name. It follows modules, optimizers, containers and instances of
    the user's classes, and records each container's contents and each tensor's value, gradient and
    device. That covers modes, hooks, hidden states and optimizer state alike. Everything is
    restored in place, so the user's references stay valid.

    With `parameters=False`, parameters and their gradients are neither copied nor restored. The
    contents of the `shallow` containers are recorded, but not followed.
    """

    def __init__(
        self,
        roots: Iterable[object],
        place: Place = "auto",
        *,
        parameters: bool = True,
        shallow: Iterable[object] = (),
    ) -> None:
        self.random = RandomState.capture()
        self._containers: list[tuple[Any, Any]] = []
        self._classes: list[tuple[Any, type]] = []
        self._generators: list[tuple[Any, Any]] = []
        self._gradients: list[tuple[Tensor, Tensor | None, bool]] = []
        self._lazy: list[tuple[Tensor, Tensor]] = []
        self._tensors: list[Tensor] = []
        self._with_parameters = parameters

        for container in shallow:
            self._record(container)
        pending, seen = list(roots), set()
        while pending:
            item = pending.pop()
            if not isinstance(item, _ATOMS) and id(item) not in seen:
                seen.add(id(item))
                pending += self._record(item)
        self._backup = TensorBackup(self._tensors, place)

    def restore(self) -> None:
        try:
            self._restore()
        except KeyboardInterrupt:  # a half-restored model is worse than a late Ctrl-C
            self._restore()
            raise

    def restore_containers(self) -> None:
        for container, contents in self._containers:
            _refill(container, contents)

    def close(self) -> None:
        self._backup.close()

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.restore()
        finally:
            self.close()

    def _record(self, item: Any) -> Iterable[object]:
        """Record one object's state, and return the objects that it refers to."""
        if isinstance(item, Tensor):
            return self._record_tensor(item)
        if isinstance(item, _CONTAINERS):
            contents = dict(item) if isinstance(item, dict) else list(item)
            self._containers.append((item, contents))
            return contents.values() if isinstance(contents, dict) else contents
        if isinstance(item, tuple):
            return item
        if is_array(item) and item.flags.writeable:
            self._containers.append((item, item.copy()))
        elif isinstance(item, torch.Generator) or (np and isinstance(item, np.random.RandomState)):
            self._generators.append((item.set_state, item.get_state()))
        elif isinstance(item, random.Random) and not isinstance(item, random.SystemRandom):
            self._generators.append((item.setstate, item.getstate()))
        elif np and isinstance(item, np.random.Generator):
            bits = item.bit_generator
            self._generators.append((lambda s: setattr(bits, "state", s), copy.copy(bits.state)))
        elif holds_state(item):
            reshard(item)
            self._classes.append((item, type(item)))  # a lazy module changes its class
            return [vars(item)]
        return ()

    def _record_tensor(self, tensor: Tensor) -> Iterable[object]:
        if isinstance(tensor, nn.Parameter) and not self._with_parameters:
            return ()
        if nn.parameter.is_lazy(tensor):
            self._classes.append((tensor, type(tensor)))
            self._lazy.append((tensor, tensor.data))
        elif tensor.is_meta or tensor.is_inference():
            return ()
        else:
            self._tensors.append(tensor)
        if not tensor.is_leaf:
            return ()
        self._gradients.append((tensor, tensor.grad, tensor.requires_grad))
        return [tensor.grad]

    def _restore(self) -> None:
        for item, _ in self._classes:
            reshard(item)
        self.restore_containers()
        for tensor, _, _ in self._gradients:
            tensor.grad = None
        for tensor, empty in self._lazy:
            tensor.data = empty
        for item, kind in self._classes:
            if type(item) is not kind:
                item.__class__ = kind
        self._backup.restore()
        for tensor, gradient, required in self._gradients:
            tensor.grad, tensor.requires_grad = gradient, required
        for set_state, state in self._generators:
            set_state(state)
        self.random.restore()


def holds_state(item: object) -> bool:
    """Return whether a snapshot should look inside this object.

    It skips data sets, which are too large, and objects from libraries, which refer to too much
    else, unless they have a `state_dict` as an EMA does.
    """
    if isinstance(item, Dataset | DataLoader | type) or inspect.isroutine(item):
        return False
    if isinstance(item, _STATEFUL):
        return True
    kind = type(item)
    is_saved = hasattr(kind, "state_dict") and not hasattr(kind, "__iter__")
    return hasattr(item, "__dict__") and (is_saved or is_users_module(kind.__module__))


@cache
def is_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:
        is_stdlib = name.partition(".")[0] in sys.stdlib_module_names
        return not is_stdlib and not name.startswith("torch")
    return not is_library_file(file) and not is_trainprobe_file(file)


def _refill(container: Any, contents: Any) -> None:
    if is_array(container):
        container[...] = contents
        return
    now = container.items() if isinstance(container, dict) else enumerate(container)
    then = contents.items() if isinstance(contents, dict) else enumerate(contents)
    # Unchanged containers are left alone, since some are immutable.
    if len(container) == len(contents) and all(
        new is old and (new_key is old_key or not isinstance(container, dict))
        for (new_key, new), (old_key, old) in zip(now, then, strict=True)
    ):
        return
    container.clear()
    if isinstance(container, dict):  # Diffusers' configs and Transformers' outputs refuse `update`
        for key, value in contents.items():
            container[key] = value
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)
