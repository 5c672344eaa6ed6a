"""Counting a batch's examples, from its loader, the factory's arguments and the batch itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Any

import torch

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import (
    BatchAxis,
    count_bytes,
    count_examples,
    sizes_in,
    tensors_in,
)
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.randomness import seeded
from trainprobe.errors import WorkloadError

# Cutting data into equal chunks gives batches of only about the size that was asked for.
_ROUNDING = 0.1
# How many batches are sampled for their mean size: as lists of indices, or by loading them.
_MAX_LISTED, _MAX_LOADED = 10_000, 32


class WrongBatchSize(WorkloadError):
    """The data was asked for batches of one size, and gave another."""


@dataclass(frozen=True, kw_only=True)
class ExampleCounter:
    """Counts the examples in a batch, along the axis that was found to hold them."""

    #: Examples in a full batch.
    size: int
    #: Where a batch's size is found, likeliest first. With no axis, each batch counts as `size`.
    axes: tuple[BatchAxis, ...]
    #: Whether batches vary in size, as under a token budget. `size` is then their mean.
    is_uneven: bool = False
    #: A warning that says how the possible counts disagree, and which one is used.
    doubt: str | None = None
    first_bytes: int = 0

    def __call__(self, batch: Any) -> int:
        if not self.axes:
            return self.size
        shown = (size for axis, size in sizes_in(batch) if axis == self.axes[0])
        return next(shown, None) or count_examples(batch)

    @classmethod
    def of(
        cls, stream: BatchStream, argument: int | None = None, accumulation: int = 1
    ) -> "ExampleCounter":
        """Infer the counter from the stream's first batches.

        `argument` is the factory's `batch_size`, which may be the size of an accumulated step.
        """
        batches = _first_full_batches(stream)
        first, stated = batches[0], loaders.stated_batch_size(stream.source)
        shown, doubt, is_uneven = dict(sizes_in(first)), None, False
        size = stated or argument
        axes = _axes_of_size(size, batches, stream) if size else ()
        if size and not axes and shown and (stated or not _is_batch_first(first)):
            doubt = (
                f"The {'loader' if stated else 'factory'}'s batch size is {size:,}, but no "
                f"dimension of a batch is (the first is {count_examples(first):,}). Each batch "
                f"was counted as {size:,} examples."
            )
        elif not size or (shown and not axes):
            axis, doubt = _guess_axis(first)
            size, axes = shown.get(axis, 1), (axis,)
            if sizes := _uneven_sizes(stream, axis, batches):
                size, is_uneven = round(fmean(sizes)), True
                doubt = (
                    f"Batches hold from {min(sizes):,} to {max(sizes):,} examples. Their mean, "
                    f"{size:,}, was taken for the batch size."
                )
        if argument and not is_uneven and argument not in (size, size * accumulation):
            doubt = (
                f"The factory's `batch_size` is {argument:,}, but its batches hold {size:,} "
                "examples, and were counted so."
            )
        return cls(
            size=max(1, size),
            axes=axes,
            is_uneven=is_uneven,
            doubt=doubt,
            first_bytes=count_bytes(first),
        )

    def resized(self, stream: BatchStream, size: int) -> "ExampleCounter":
        """Return the counter for the same data at another size. Raise if its batches differ."""
        batches = _first_full_batches(stream)
        axes = tuple(axis for axis in _axes_of_size(size, batches, stream) if axis in self.axes)
        is_all_data = stream.length == 1 and self(batches[0]) <= size
        has_changed = not self.first_bytes or count_bytes(batches[0]) != self.first_bytes
        if not (axes or is_all_data or (not self.axes and has_changed)):
            raise wrong_size_error(size, self(batches[0]))
        return replace(self, size=size, axes=axes or self.axes)


def wrong_size_error(wanted: int, given: int) -> WrongBatchSize:
    return WrongBatchSize(
        f"`train` was asked for batches of {wanted:,}, but gave {given:,} examples. Give the "
        "factory a `batch_size` argument, and build the data with it."
    )


def _first_full_batches(stream: BatchStream) -> list[Any]:
    """Return the first two batches, unless the second is the last of a pass and may be short.

    In a single batch, another dimension may equal the batch size by chance.
    """
    batches = list(stream.peek(2, 0))
    return batches[:1] if stream.length == 2 else batches


def _uneven_sizes(stream: BatchStream, axis: BatchAxis, first: list[Any]) -> list[int]:
    """Return the sizes of a pass's batches, except its last, or [] if they are all alike."""

    def sizes_of(batches: Iterable[Any]) -> list[int]:
        return [dict(sizes_in(batch)).get(axis, 1) for batch in batches]

    source, sizes = stream.source, sizes_of(first)
    if loaders.is_indexed(source):
        with seeded(0):
            sizes = [len(rows) for rows in islice(source.batch_sampler or (), _MAX_LISTED)][:-1]
    elif isinstance(source, list | tuple):
        sizes = sizes_of(source[: -1 : 1 + len(source) // _MAX_LOADED])
    elif len(set(sizes)) > 1:
        sizes = sizes_of(stream.peek(_MAX_LOADED, 0))[:-1]
    return sizes if sizes and max(sizes) > (1 + _ROUNDING) * min(sizes) + 1 else []


def _axes_of_size(size: int, batches: Sequence[Any], stream: BatchStream) -> tuple[BatchAxis, ...]:
    """Return the axes whose length most often equals `size`."""
    size = min(size, loaders.rows_per_pass(stream.source) or size)
    hits: dict[BatchAxis, int] = {}
    for batch in batches:
        for rank, (axis, shown) in enumerate(sizes_in(batch)):
            is_near = not rank and abs(shown - size) <= _ROUNDING * size
            hits[axis] = hits.get(axis, 0) + (shown == size or is_near)
    max_hits = max(hits.values(), default=0)
    return tuple(axis for axis, count in hits.items() if count == max_hits > 0)


def _is_batch_first(batch: Any) -> bool:
    lengths = [len(tensor) for tensor in tensors_in(batch) if tensor.dim()]
    return len(lengths) > 1 and len(set(lengths)) == 1


def _guess_axis(batch: Any) -> tuple[BatchAxis, str | None]:
    """Guess the batch axis when nothing states the size, with a warning if the guess is unsure."""
    likeliest, size = next(sizes_in(batch), (BatchAxis("batch"), 1))
    tensors = [tensor for tensor in tensors_in(batch) if tensor.dim()]
    if likeliest.kind != "tensor" or len(tensors) < 2 or tensors[0].is_nested:
        return likeliest, None
    inputs, targets = tensors[:2]
    if is_time_first(tensors) or (size != len(targets) and inputs.shape[1:2] == targets.shape):
        return BatchAxis("tensor", 0, 1), None
    if not size or len(targets) % size == 0:  # a target for each token
        return likeliest, None
    return likeliest, (
        f"Nothing states the batch size, and a batch's first two tensors have {size:,} and "
        f"{len(targets):,} rows. It was counted as {size:,} examples."
    )


def is_time_first(tensors: list[torch.Tensor]) -> bool:
    """Return whether the targets are the inputs shifted by a row, as in (time, batch) text."""
    if len(tensors) < 2 or tensors[0].dim() < 2 or tensors[0].numel() != tensors[1].numel():
        return False
    inputs, targets = tensors[0], tensors[1].reshape(tensors[0].shape)
    return len(inputs) > 1 and bool((inputs[1:] == targets[:-1]).all())
