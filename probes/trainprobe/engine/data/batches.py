"""Copying, measuring and slicing batches of any structure."""

import copy
import dataclasses
import math
import pickle
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map

from trainprobe.engine.optional import is_array

# The label that torch's losses and Hugging Face's models ignore.
_MASKED = -100
_Stage = Callable[[Iterable[Any]], Iterator[Any]]


class BatchAxis(NamedTuple):
    """Where a size is found in a batch: in an attribute, a tensor's dimension or a length."""

    kind: Literal["batch", "tensor", "list"]
    index_in_batch: int = 0
    dimension: int = 0


def copy_to(batch: Any, device: torch.device | None) -> Any:
    """Copy a batch to `device`, or on its current device for `None`, keeping its container types.

    It always copies, so that a step which changes its batch cannot change the user's data.
    """
    if _is_flat(batch):
        return type(batch)(_copy(tensor, device) for tensor in batch)
    return tree_map(lambda leaf: _copy(leaf, device), batch, is_leaf=_is_packed)


def _copy(leaf: Any, device: torch.device | None) -> Any:
    if isinstance(leaf, Tensor):
        # A copy to the host must finish before anything reads it.
        non_blocking = device is not None and device.type == "cuda"
        return leaf.to(device or leaf.device, non_blocking=non_blocking, copy=True)
    if is_array(leaf):
        return leaf.copy()
    if isinstance(leaf, Mapping):
        moved = copy.copy(leaf) if isinstance(leaf, dict | UserDict) else {}
        for key, item in leaf.items():
            moved[key] = copy_to(item, device)
        return moved
    if device and callable(getattr(leaf, "to", None)):
        shallow = copy.copy(leaf)  # many `to` methods work in place, and some return nothing
        result = shallow.to(device)
        return shallow if result is None else result
    if fields := _fields(leaf):
        clone = copy.copy(leaf)
        for name, item in fields.items():
            object.__setattr__(clone, name, copy_to(item, device))
        return clone
    return leaf


def moved_to(source: Iterable[Any], device: torch.device) -> Iterable[Any]:
    return map_batches(source, lambda batches: (copy_to(batch, device) for batch in batches))


def map_batches(source: Iterable[Any], stage: _Stage) -> Iterable[Any]:
    """Wrap a source so that its batches pass through `stage`. Its other attributes still work."""
    return stage(source) if isinstance(source, Iterator) else _MappedSource(source, stage)


class _MappedSource:
    def __init__(self, source: Any, stage: _Stage) -> None:
        self._source, self._stage = source, stage

    def __iter__(self) -> Iterator[Any]:
        return self._stage(self._source)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        return next(self._stage([self._source[index]]))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


def _leaves(batch: Any) -> Iterator[Any]:
    """Yield a batch's leaves, also from the mappings, records and graphs that pytree skips."""
    for leaf in batch if _is_flat(batch) else tree_leaves(batch):
        if isinstance(leaf, Tensor):
            yield leaf
        elif isinstance(leaf, Mapping | list | tuple):
            yield from _leaves(list(leaf.values() if isinstance(leaf, Mapping) else leaf))
        elif parts := _fields(leaf) or (hasattr(leaf, "to") and getattr(leaf, "__dict__", None)):
            yield from _leaves(parts)
        else:
            yield leaf


def tensors_in(batch: Any) -> Iterator[Tensor]:
    return (leaf for leaf in _leaves(batch) if isinstance(leaf, Tensor))


def sizes_in(batch: Any) -> Iterator[tuple[BatchAxis, int]]:
    """Yield each size in a batch that could be its number of examples, the likeliest first."""
    parts = [batch]
    if isinstance(batch, Mapping | list | tuple) and not _is_packed(batch):
        parts += batch.values() if isinstance(batch, Mapping) else batch
    for index, part in enumerate(parts):
        if size := _declared_size(part):
            yield BatchAxis("batch", index), size
    tensors = []
    for tensor in (tensor for tensor in tensors_in(batch) if tensor.dim()):
        tensors.append(tensor)
        yield BatchAxis("tensor", len(tensors) - 1), tensor.size(0)
    for index, part in reversed(list(enumerate(parts))):  # the batch itself may be a pair
        if type(part) in (list, tuple) or (is_array(part) and part.ndim):
            yield BatchAxis("list", index), len(part)
    for index, tensor in enumerate(tensors):
        if tensor.dim() > 1 and not tensor.is_nested:
            yield BatchAxis("tensor", index, 1), tensor.size(1)


def _declared_size(part: Any) -> int | None:
    """Return the size that a packed sequence, or a graph batch of PyG or DGL, declares."""
    if isinstance(part, PackedSequence):
        return int(part.batch_sizes[0])
    if isinstance(part, Tensor | dict | list | tuple):
        return None
    sizes = (getattr(part, name, None) for name in ("num_graphs", "batch_size"))
    return next((size for size in sizes if isinstance(size, int)), None)


def count_examples(batch: Any) -> int:
    """Guess the number of examples: a declared size, or the first tensor's length, or else 1."""
    return next((size for _, size in sizes_in(batch)), 1)


def count_labels(batch: Any) -> int | None:
    """Count the class labels not masked with -100, or return `None` if there are no labels."""
    if isinstance(batch, Mapping):
        labels = batch.get("labels")
    else:
        labels = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else None
    if not isinstance(labels, Tensor) or labels.dtype is not torch.int64 or labels.is_nested:
        return None
    return int((labels != _MASKED).sum())


def count_bytes(batch: Any) -> int:
    return sum(map(_bytes_of, _leaves(batch)))


def _bytes_of(leaf: Any) -> int:
    if isinstance(leaf, Tensor):
        return leaf.numel() * leaf.element_size()
    if is_array(leaf) and leaf.dtype != object:
        return int(leaf.nbytes)
    try:  # `getsizeof` misses the data inside an image or a table
        return max(sys.getsizeof(leaf), len(pickle.dumps(leaf)))
    except (pickle.PicklingError, TypeError, AttributeError):
        return sys.getsizeof(leaf)


def rows_of(batch: Any, rows: slice, count: int) -> Any:
    """Slice a batch of `count` examples. Parts without a row for each example are not sliced."""

    def part(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return rows_of(dict(leaf), rows, count)
        has_rows = isinstance(leaf, Tensor) and leaf.dim() and len(leaf) == count
        return leaf[rows] if has_rows else leaf

    return tree_map(part, batch, is_leaf=_is_packed)


def is_finite(batch: Any) -> bool:
    return all(
        math.isfinite(tensor.detach().sum()) or tensor.isfinite().all()  # a sum is far quicker
        for tensor in tensors_in(batch)
        if tensor.is_floating_point() and tensor.layout is torch.strided and not tensor.is_nested
    )


def _is_flat(batch: Any) -> bool:
    """Detect the usual batch, for which pytree would noticeably slow a small model's step."""
    return type(batch) in (list, tuple) and all(type(part) is Tensor for part in batch)


def _is_packed(part: object) -> bool:
    """Detect a packed sequence, whose `batch_sizes` must stay on the host and not be sliced."""
    return isinstance(part, PackedSequence)


def _fields(batch: object) -> dict[str, Any]:
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    return vars(batch) if isinstance(batch, SimpleNamespace) else {}
