"""Looking into batches of any shape."""

import copy
import dataclasses
import math
from collections import UserDict
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


def copy_to(batch: Any, device: torch.device | None) -> Any:
    """A copy on `device` (or where it is, for `None`) in containers of the same types.

    It is always a copy, so that a step which changes its batch cannot change the user's data.
    """
    if isinstance(batch, Tensor):
        # A copy towards the host must finish before anything reads it.
        non_blocking = device is not None and device.type == "cuda"
        return batch.to(device or batch.device, non_blocking=non_blocking, copy=True)
    if isinstance(batch, PackedSequence):  # its batch sizes must stay on the host
        return batch.to(device=device) if device else batch  # type: ignore[call-arg,unused-ignore]
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*(copy_to(item, device) for item in batch))
    if type(batch) in (list, tuple):
        return type(batch)(copy_to(item, device) for item in batch)
    if isinstance(batch, Mapping):
        moved = copy.copy(batch) if isinstance(batch, dict | UserDict) else {}
        for key, item in batch.items():
            moved[key] = copy_to(item, device)
        return moved
    if device and callable(getattr(batch, "to", None)):
        shallow = copy.copy(batch)  # many a `to` works in place, and some return nothing
        result = shallow.to(device)
        return shallow if result is None else result
    if fields := _fields(batch):
        clone = copy.copy(batch)
        for name, item in fields.items():
            object.__setattr__(clone, name, copy_to(item, device))
        return clone
    return batch


def tensors_in(batch: Any) -> Iterator[Tensor]:
    if isinstance(batch, Tensor):
        yield batch
    elif isinstance(batch, list | tuple):
        for item in batch:
            yield from tensors_in(item)
    elif isinstance(batch, Mapping):
        yield from tensors_in(list(batch.values()))
    elif fields := _fields(batch):
        yield from tensors_in(list(fields.values()))
    elif hasattr(batch, "to"):
        yield from tensors_in(getattr(batch, "__dict__", None))


def count_examples(batch: Any) -> int:
    """The first dimension of the batch's first tensor, or 1 if it shows none."""
    first = batch[0] if type(batch) in (list, tuple) and batch else batch
    if isinstance(first, PackedSequence):
        return int(first.batch_sizes[0])
    return next((tensor.size(0) for tensor in tensors_in(batch) if tensor.dim()), 1)


def count_bytes(batch: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(batch))


def rows_of(batch: Any, rows: slice, count: int) -> Any:
    """Part of a batch of `count` examples. What has no row for each example is kept whole."""
    if isinstance(batch, Tensor):
        return batch[rows] if batch.dim() and len(batch) == count else batch
    if isinstance(batch, Mapping):
        return {key: rows_of(item, rows, count) for key, item in batch.items()}
    if type(batch) in (list, tuple):
        return type(batch)(rows_of(item, rows, count) for item in batch)
    return batch


def is_finite(batch: Any) -> bool:
    return all(
        math.isfinite(tensor.detach().sum()) or tensor.isfinite().all()  # a sum is far quicker
        for tensor in tensors_in(batch)
        if tensor.is_floating_point() and tensor.layout is torch.strided and not tensor.is_nested
    )


def _fields(batch: object) -> dict[str, Any]:
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    return vars(batch) if isinstance(batch, SimpleNamespace) else {}
