"""The sources of a loop's batches, in the forms that the engine can iterate over.

A source is a DataLoader or a `BatchFunction`. A loop with neither draws its batches itself, and
gets `SeededBatches`.
"""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import BatchSampler, DataLoader, SubsetRandomSampler

from trainprobe.engine.data import loaders
from trainprobe.words import counted


class CustomBatches:
    """Training data that the script batches itself, so the engine cannot resize it."""

    why_fixed = (
        "The script makes or groups its batches in its own way, so their size cannot be changed. "
        "That needs one DataLoader and a plain step, or a factory with a `batch_size` argument."
    )


class WatchedIterator:
    """Replaces a loader's iterator, so that `fetch` decides which batch the script gets."""

    def __init__(
        self, loader: Any, start: Callable[[], Iterator[Any]], fetch: Callable[..., Any]
    ) -> None:
        self.loader, self.count = loader, 0
        self._start, self._fetch = start, fetch
        self._batches: Iterator[Any] | None = None

    def rewind(self) -> None:
        """Go back to the loader's first batch."""
        self.count, self._batches = 0, None

    def load(self) -> Any:
        if self._batches is None:
            self._batches = self._start()
        return next(self._batches)

    def __iter__(self) -> "WatchedIterator":
        return self

    def __next__(self) -> Any:
        batch = self._fetch(self.loader, self.count, self.load)
        self.count += 1
        return batch

    def __len__(self) -> int:
        return len(self.loader)


def as_data(source: Any) -> Any:
    """Return the source without Accelerate's wrappers, so the engine can shuffle and resize it."""
    loader = loaders.unwrap(source)
    if type(source).__name__ == "DataLoaderDispatcher" and source.state.num_processes > 1:
        return source  # only the first rank reads from it
    shard: Any = getattr(loader, "batch_sampler", None)
    unsharded = getattr(shard, "batch_sampler", None)
    if type(shard).__name__ != "BatchSamplerShard" or type(unsharded) is not BatchSampler:
        return loader
    rows = RankSampler(unsharded.sampler, shard.process_index, shard.num_processes)
    size = unsharded.batch_size // (rows.num_replicas if shard.split_batches else 1)
    return loaders.with_batches(loader, BatchSampler(rows, size, unsharded.drop_last))


@dataclass
class RankSampler:
    """One rank's rows of a sampler that Accelerate has divided by whole batches."""

    sampler: Any
    rank: int
    num_replicas: int

    @property
    def generator(self) -> Any:
        return getattr(self.sampler, "generator", None)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler = copy.copy(self.sampler)
            self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.sampler) // self.num_replicas

    def __iter__(self) -> Iterator[Any]:
        end = len(self) * self.num_replicas
        return itertools.islice(self.sampler, self.rank, end, self.num_replicas)


def identity_of(source: Any) -> object:
    """Return a key that is equal for loaders over the same rows of the same data set."""
    loader = loaders.unwrap(source)
    if not isinstance(loader, DataLoader):
        return id(source)
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    rows: Any = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    is_listed = isinstance(rows, list | range) or getattr(rows, "ndim", 0) == 1
    first = int(rows[0]) if is_listed and len(rows) else None
    return id(loader.dataset), length_of(rows), first


def describe_source(source: Any) -> str:
    if source is None:
        return "its own code"
    if isinstance(source, BatchFunction):
        return str(source)
    length = length_of(source)
    return f"a DataLoader of {counted(int(length), 'batch', 'batches')}" if length else "a stream"


def length_of(source: Any) -> float | None:
    """Return the number of batches in an epoch, or `None` if only loading them would show it."""
    return math.inf if isinstance(source, BatchFunction) else loaders.length_of(source)


def last_batch(loader: Any, batch: Any) -> Any:
    """Cut a full batch to the size of the loader's last batch."""
    size = getattr(loader, "batch_size", None)
    if not (isinstance(loader, DataLoader) and size) or loader.drop_last:
        return batch
    last_size = (length_of(loader.sampler) or size) % size or size
    return tree_map_only(
        Tensor, lambda t: t[: int(last_size)] if t.shape[:1] == (size,) else t, batch
    )


def without_workers(loader: Iterable[Any]) -> Iterable[Any]:
    """Return a copy of the loader that starts no workers, which one batch is not worth."""
    if not isinstance(loader, DataLoader):
        return loader
    clone = copy.copy(loader)
    vars(clone).update(num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0)
    return clone


@dataclass(kw_only=True, eq=False)
class BatchFunction(CustomBatches):
    """A function of the script that returns a batch, with its arguments: `get_batch("train")`."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    batch_size: int | None = None
    #: The number of batches in an epoch. With `None`, they never end.
    length: int | None = None

    def __iter__(self) -> Iterator[Any]:
        return (
            self.function(**self.arguments)
            for _ in itertools.islice(itertools.count(), self.length)
        )

    def __str__(self) -> str:
        shown = (repr(value) for value in self.arguments.values() if isinstance(value, str | int))
        return f"{self.function.__name__}({', '.join(shown)})"


@dataclass(frozen=True, kw_only=True)
class SeededBatch:
    """A placeholder for the batch that the script will draw itself, after being given this seed."""

    described_as = "drawn by the script itself"
    position: int
    seed: int


@dataclass(kw_only=True)
class SeededBatches(CustomBatches):
    """An endless source of placeholders, for a loop that has no loader or batch function."""

    batch_size: int

    def __iter__(self) -> Iterator[SeededBatch]:
        for position in itertools.count():
            yield SeededBatch(position=position, seed=int(torch.randint(2**31, (), device="cpu")))


@dataclass(kw_only=True)
class BatchGroups(CustomBatches):
    """Yields a list of batches for each step, for a loop that accumulates in its own way."""

    batches: Iterable[Any]
    size: int
    batch_size: int

    def __iter__(self) -> Iterator[list[Any]]:
        batches = iter(self.batches)
        while group := list(itertools.islice(batches, self.size)):
            yield group
