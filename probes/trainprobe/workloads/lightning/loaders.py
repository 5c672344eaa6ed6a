"""Combining several loaders into one, in the ways that Lightning does."""

import itertools
from collections.abc import Iterator, Mapping, Sized
from typing import Any

from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.data import DataLoader

from trainprobe.errors import WorkloadError


def combine_loaders(train: Any, val: Any) -> tuple[Any, Any]:
    """Return one training source and one validation source.

    `training_step` also scores validation batches, so `val` is dropped if its structure differs.
    """
    if _is_several(val) and not _is_several(train):
        return train, tree_flatten(getattr(val, "iterables", val))[0][0]
    if not _is_several(train):
        return train, val
    train, val = _Zipped(train), _Zipped(val) if _is_several(val) else None
    return train, val if val is not None and val.structure == train.structure else None


def _is_several(data: Any) -> bool:
    if hasattr(data, "flattened"):  # a CombinedLoader
        return True
    parts = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(parts, list | tuple) or not parts:
        return False
    return isinstance(parts[0], DataLoader) or _is_several(parts[0])


class _Zipped:
    """Yields one batch from each loader, in their structure. By default, shorter ones restart."""

    def __init__(self, several: Any) -> None:
        self._mode = getattr(several, "_mode", "max_size_cycle")
        if self._mode == "sequential":
            raise WorkloadError(
                "`train` or `val` is a sequential CombinedLoader, with which Lightning does not "
                "train. Use another mode, or one loader over a ConcatDataset."
            )
        self._loaders, self.structure = tree_flatten(getattr(several, "iterables", several))

    def __len__(self) -> int:
        """Raises `TypeError` for a stream, as a DataLoader does."""
        lengths = [len(loader) for loader in self._loaders if isinstance(loader, Sized)]
        if len(lengths) < len(self._loaders):
            raise TypeError("One of the loaders has no length.")
        return min(lengths) if self._mode == "min_size" else max(lengths)

    def __iter__(self) -> Iterator[Any]:
        if self._mode == "min_size":
            rows: Iterator[Any] = zip(*self._loaders, strict=False)
        elif self._mode == "max_size":
            rows = itertools.zip_longest(*self._loaders)
        else:
            rows = self._cycled()
        return (tree_unflatten(list(row), self.structure) for row in rows)

    def _cycled(self) -> Iterator[list[Any]]:
        passes, ended = list(map(iter, self._loaders)), set()
        while True:
            row = []
            for index, loader in enumerate(self._loaders):
                if (batch := next(passes[index], None)) is None:
                    ended.add(index)
                    if len(ended) == len(passes):
                        return
                    passes[index] = iter(loader)
                    batch = next(passes[index], None)
                row.append(batch)
            yield row
