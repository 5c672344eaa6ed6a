"""The order of an epoch's rows: a shuffle of the data set, or a user's sampler's draws."""

from collections.abc import Sequence, Sized
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, Sampler

from trainprobe.engine.data import loaders
from trainprobe.engine.randomness import derive, seed_all
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.errors import OptionError


class RowOrder:
    """The order depends only on a seed and the epoch, so a resumed run draws the same one."""

    def __init__(self, source: Sized, shuffle: bool = True) -> None:
        self._shuffle, self.drop_last = shuffle, False
        self._sampler: Any = source if isinstance(source, Sampler) else None
        if isinstance(source, DataLoader):
            loader = loaders.unwrap(source)
            if loaders.rows_per_pass(loader) is None:
                raise OptionError(
                    "`dataset` is a DataLoader over a stream, or with a batch sampler of its own. "
                    "Give one that has a map-style data set and a `batch_size`."
                )
            self._sampler = loader.batch_sampler
        if isinstance(self._sampler, BatchSampler):
            self._sampler, self.drop_last = self._sampler.sampler, self._sampler.drop_last
        rows = source if self._sampler is None else self._sampler
        if not isinstance(rows, Sized):
            raise OptionError(
                f"`dataset` is a {type(source).__name__}, which has no length. Give a map-style "
                "data set, a DataLoader over one, or a sampler."
            )
        if not len(rows):
            raise OptionError("`dataset` is empty, so there is nothing to make batches of.")
        self._count = len(rows)

    def __len__(self) -> int:
        return self._count

    def seed_from(self, seed: int) -> int:
        """Mix in the seed of the sampler's generator, which may differ between ranks."""
        if self._sampler is None:
            return seed
        generators = [*loaders.generators_of(self._sampler), torch.default_generator]
        return derive(seed, generators[0].initial_seed())

    def order(self, seed: int, epoch: int) -> Sequence[Any]:
        if self._sampler is not None:
            return self._drawn(derive(seed, epoch), epoch)
        if not self._shuffle:
            return range(self._count)
        generator = torch.Generator().manual_seed(derive(seed, epoch))
        return torch.randperm(self._count, generator=generator).tolist()

    def _drawn(self, seed: int, epoch: int) -> list[Any]:
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        generators = loaders.generators_of(self._sampler)
        with Snapshot(generators):  # it restores the global generators too
            seed_all(seed, host_only=True)
            for generator in generators:
                generator.manual_seed(seed)
            rows = list(self._sampler)
        if len(rows) != self._count:
            raise OptionError(
                f"The sampler drew {len(rows):,} rows in epoch {epoch:,}, but its length was "
                f"{self._count:,}. Sizes are planned ahead, so each epoch needs as many rows."
            )
        return rows
