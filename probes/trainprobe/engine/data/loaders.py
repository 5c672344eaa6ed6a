"""Private copies of a user's DataLoader: at another batch size, or part-way through a pass."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeGuard, cast

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from trainprobe.errors import WorkloadError


def unwrap(source: Any) -> Any:
    """Remove Accelerate's wrapper, which hides the loader and only moves batches to the device."""
    inner = getattr(source, "__dict__", {}).get("base_dataloader")
    return source if inner is None else inner


def is_indexed(loader: object) -> TypeGuard[DataLoader[Any]]:
    """Return whether this is a plain DataLoader of known length, over a map-style data set."""
    return (
        isinstance(loader, DataLoader)
        and type(loader).__iter__ is DataLoader.__iter__
        and not isinstance(loader.dataset, IterableDataset)
        and isinstance(loader.batch_sampler, Sized)
        and isinstance(getattr(loader.batch_sampler, "sampler", loader.batch_sampler), Sized)
    )


def open_pass(source: Iterable[Any], seed: int, epoch: int, skip: int = 0) -> Iterator[Any]:
    """Start a pass. An indexed loader can `skip` batches without loading them."""
    if not isinstance(source, DataLoader):
        return iter(source)
    for generator in generators_of(source):
        generator.manual_seed(seed)
    # Persistent workers may be in the middle of the user's pass.
    changes: dict[str, Any] = {"_iterator": None, "persistent_workers": False}
    sampler = source.batch_sampler
    if type(sampler) is BatchSampler and hasattr(sampler.sampler, "set_epoch"):
        # Such a sampler shuffles by its epoch, so set that on a copy.
        rows = copy.copy(sampler.sampler)
        rows.set_epoch(epoch)
        sampler = changes["batch_sampler"] = BatchSampler(
            rows, sampler.batch_size, sampler.drop_last
        )
    if skip:
        changes["batch_sampler"] = _SkippingSampler(sampler or (), skip)
    return iter(_changed(source, changes))


def generators_of(source: object) -> list[torch.Generator]:
    """Return the random generators of a loader and of its samplers."""
    batch_sampler = getattr(source, "batch_sampler", None)
    samplers = [getattr(holder, "sampler", None) for holder in (source, batch_sampler)]
    found = (getattr(holder, "generator", None) for holder in (source, batch_sampler, *samplers))
    return [generator for generator in found if isinstance(generator, torch.Generator)]


def is_split_across_ranks(source: object) -> bool:
    """Return whether the ranks split one shuffled order, and so must all use the same seed."""
    batch_sampler = getattr(source, "batch_sampler", None)
    parts = (
        batch_sampler,
        getattr(batch_sampler, "sampler", None),
        getattr(source, "dataset", None),
    )
    return any(hasattr(p, "num_replicas") or hasattr(p, "num_processes") for p in parts)


def stated_batch_size(source: object) -> int | None:
    holders = (source, getattr(source, "batch_sampler", None))
    sizes = (getattr(holder, "batch_size", None) for holder in holders)
    return next((size for size in sizes if isinstance(size, int)), None)


def is_resizable(source: object) -> TypeGuard[DataLoader[Any]]:
    return isinstance(source, DataLoader) and type(source.batch_sampler) is BatchSampler


def resized(source: object, batch_size: int) -> DataLoader[Any]:
    """Copy the loader at another batch size, keeping its sampler, collate function and workers."""
    if not is_resizable(source):
        raise WorkloadError(
            getattr(source, "why_fixed", None)
            or f"The batch size of `train` (a {type(source).__name__}) cannot be changed. Give the "
            "factory a `batch_size` argument, or use a DataLoader that does its own batching."
        )
    old = cast("BatchSampler", source.batch_sampler)
    sampler = BatchSampler(old.sampler, batch_size, old.drop_last)
    return _changed(source, {"batch_size": batch_size, "batch_sampler": sampler, "_iterator": None})


def with_batches(loader: DataLoader[Any], batch_sampler: Iterable[Any]) -> DataLoader[Any]:
    changes = {"batch_size": None, "batch_sampler": batch_sampler, "_iterator": None}
    return _changed(loader, changes)


def length_of(data: object) -> int | None:
    try:
        return len(data) if isinstance(data, Sized) else None
    except TypeError:  # a DataLoader over a stream
        return None


def rows_per_pass(source: object) -> int | None:
    """Return the number of examples that a loader draws its batches from, if that is known."""
    if is_indexed(source) and type(source.batch_sampler) is BatchSampler:
        return len(cast("Sized", source.batch_sampler.sampler))
    return None


def split(size: int, limit: int, replicas: int = 1) -> tuple[int, int]:
    """Return the batch size, at most `limit`, and the accumulation that come closest to `size`.

    >>> split(100, 128), split(300, 128), split(300, 128, replicas=8)
    ((100, 1), (100, 3), (96, 3))
    """
    accumulation = math.ceil(size / limit)
    return max(1, round(size / accumulation / replicas)) * replicas, accumulation


def workers_of(source: object) -> int:
    return source.num_workers if isinstance(source, DataLoader) else 0


def fetch(loader: DataLoader[Any], batches: list[list[Any]]) -> Iterator[Any]:
    """Load the batches with these indices, collated as the loader would."""
    changes = {"batch_sampler": batches, "_iterator": None, "persistent_workers": False}
    return iter(_changed(loader, changes))


def empty_data_message(source: object, key: str) -> str:
    message = f"`{key}` gave no batches."
    if isinstance(source, DataLoader) and source.drop_last and isinstance(source.dataset, Sized):
        return (
            f"{message} With drop_last=True, batch_size {source.batch_size} "
            f"exceeds its {len(source.dataset)} rows."
        )
    return f"{message} It is empty, or an iterator that was used up before. Pass a fresh one."


def _changed(loader: DataLoader[Any], changes: dict[str, Any]) -> DataLoader[Any]:
    # A subclass's constructor is unknown, and DataLoader refuses plain assignment.
    clone = copy.copy(loader)
    vars(clone).update(changes)
    return clone


class _SkippingSampler:
    def __init__(self, batch_sampler: Iterable[Any], skip: int) -> None:
        self._batch_sampler, self._skip = batch_sampler, skip

    def __iter__(self) -> Iterator[Any]:
        yield from itertools.islice(self._batch_sampler, self._skip, None)
