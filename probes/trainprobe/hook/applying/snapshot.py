"""A copy in host memory of this rank's weights, buffers and optimizer state."""

import gc
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..tensors import local, norms, to_host
from .flags import stop
from .groups import inner_optimizers

# The script schedules these. A group's other numbers are optimizer state, as in Prodigy.
_SETTINGS = ("lr", "momentum", "weight_decay", "trainprobe")


def model_of(optimizer: Optimizer) -> nn.Module | None:
    """Return the smallest of the modules that hold the most of the optimizer's weights."""
    weights = {weight for group in optimizer.param_groups for weight in group["params"]}
    modules = (each for each in gc.get_objects() if issubclass(type(each), nn.Module))
    ranked = (
        (len(weights.intersection(module.parameters())), -len(list(module.modules())), module)
        for module in modules
        if hasattr(module, "_modules")  # one may be half built
    )
    best = max(ranked, key=lambda each: each[:2], default=None)
    return best[2] if best and best[0] else None


class TrainingState:
    """Saves and restores what the optimizers train.

    It must keep nothing alive on the device, so it holds weak references, and its copies identify
    objects by `id`.
    """

    def __init__(self, optimizers: Iterable[Optimizer], scaler: Any) -> None:
        outer = list(optimizers)
        self._optimizers = WeakSet(inner for each in outer for inner in inner_optimizers(each))
        models = [model for model in map(model_of, outer) if model is not None]
        self._modules = WeakSet(m for model in models for m in model.modules() if m._buffers)
        self._scaler = scaler

    def save(self, spare: Any = None) -> Any:
        """Return a copy of the state. It reuses the memory of `spare`, an earlier copy."""
        return _copy_to_host(self._current(), spare)

    def restore(self, saved: Any) -> None:
        now = self._current()
        for part in ("weights", "buffers"):
            for key in saved[part].keys() & now[part].keys():
                _restore(saved[part][key], now[part][key])
        if now["scale"] is not None:
            _restore(saved["scale"], now["scale"])
        for optimizer in self._optimizers:
            kept = saved["optimizers"][id(optimizer)]
            for key in list(optimizer.state):
                if _state_key(key) in kept["state"]:
                    optimizer.state[key] = _restore(
                        kept["state"][_state_key(key)], optimizer.state[key]
                    )
                else:
                    del optimizer.state[key]
            for group, numbers in zip(optimizer.param_groups, kept["groups"], strict=False):
                group.update(numbers)

    def repair_buffers(self, saved: Any) -> bool:
        """Restore any buffer that is no longer finite, and return whether there was one.

        A bad batch can break a BatchNorm's statistics in the forward pass alone.
        """
        buffers, repaired = self._buffers(), False
        for key, norm in zip(buffers, to_host(norms(list(buffers.values()))), strict=True):
            copy = saved["buffers"].get(key)
            if not math.isfinite(norm) and copy and norms([copy.host])[0].isfinite():
                _restore(copy, buffers[key])
                repaired = True
        return repaired

    def check_memory(self, copies: int) -> None:
        """Stop now if the copies will not fit in memory, rather than be killed later."""
        table = Path("/proc/meminfo")
        free = re.search(r"MemAvailable: +(\d+)", table.read_text()) if table.exists() else None
        needed = copies * _size(self._current()) * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if free and needed > (room := int(free[1]) * 1024):
            stop(
                f"--guard needs {needed / 1e9:.3g} GB of host memory for its copies of the weights "
                f"and the optimizer's state, and {room / 1e9:.3g} GB are free. Leave --guard out."
            )

    def _buffers(self) -> dict[Any, Tensor]:
        return {
            (id(module), name): buffer
            for module in self._modules
            for name, buffer in module.named_buffers(recurse=False)
            if buffer.is_floating_point() and name not in module._non_persistent_buffers_set
        }

    def _current(self) -> dict[str, Any]:
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        weights = [p for group in groups for p in group["params"] if p.requires_grad]
        return {
            "weights": {id(p): p for p in weights if not nn.parameter.is_lazy(p)},
            "buffers": self._buffers(),
            "optimizers": {id(each): _state_of(each) for each in self._optimizers},
            # Each step that overflows halves it, until all gradients underflow.
            "scale": getattr(self._scaler, "_scale", None),
        }


def _state_of(optimizer: Optimizer) -> dict[str, Any]:
    groups = [
        {k: v for k, v in group.items() if type(v) in (int, float) and not k.startswith(_SETTINGS)}
        for group in optimizer.param_groups
    ]
    return {
        "state": {_state_key(key): value for key, value in optimizer.state.items()},
        "groups": groups,
    }


def _state_key(key: object) -> object:
    return id(key) if isinstance(key, Tensor) else key


class _HostCopy(NamedTuple):
    host: Tensor
    device: torch.device

    def fits(self, tensor: Tensor) -> bool:
        is_dense = self.host.layout is tensor.layout is torch.strided
        return is_dense and (self.host.shape, self.host.dtype) == (tensor.shape, tensor.dtype)


def _copy_to_host(value: Any, spare: Any) -> Any:
    if isinstance(value, Tensor):
        part = local(value).detach()
        if isinstance(spare, _HostCopy) and spare.fits(part):
            return _HostCopy(spare.host.copy_(part), part.device)
        return _HostCopy(part.to("cpu", copy=True), part.device)
    if isinstance(value, dict):
        return {key: _copy_to_host(item, _item(spare, key)) for key, item in value.items()}
    if type(value) is list:
        return [_copy_to_host(item, _item(spare, index)) for index, item in enumerate(value)]
    return value


def _restore(saved: Any, now: Any) -> Any:
    """Return the saved value, copied into `now` wherever that has the same structure."""
    if isinstance(saved, _HostCopy):
        if not (isinstance(now, Tensor) and saved.fits(local(now))):
            return saved.host.to(saved.device, copy=True)
        local(now).data.copy_(saved.host)  # `data`, since a graph may still hold the tensor
        return now
    if isinstance(saved, dict):
        items = {key: _restore(item, _item(now, key)) for key, item in saved.items()}
        if not isinstance(now, dict):
            return items
        now.clear()
        now.update(items)
        return now
    if type(saved) is list:
        return [_restore(item, _item(now, index)) for index, item in enumerate(saved)]
    return saved


def _item(holder: Any, key: Any) -> Any:
    if type(holder) is list:
        return holder[key] if type(key) is int and key < len(holder) else None
    return holder.get(key) if isinstance(holder, dict) else None


def _size(value: Any) -> int:
    if isinstance(value, Tensor):
        return local(value).numel() * value.element_size()
    items = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return sum(map(_size, items))
