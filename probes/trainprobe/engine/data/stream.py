"""Any source of batches, as an endless sequence that can seek to any position."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import copy_to, count_bytes
from trainprobe.engine.randomness import SeparateGenerators, derive, for_replica, seed_all
from trainprobe.errors import WorkloadError

TAPE_BYTES = 2**30


class BatchStream:
    """An endless iterator that gives the same batches after each `seek` to the same position.

    Loading uses separate random generators, so shuffling and augmentation are independent of the
    model's dropout. A source without random access (a "stream") may not restart in the same way, so
    its first gigabyte is recorded on a "tape" and replayed. Beyond the tape, it gives new batches.
    """

    def __init__(self, source: Iterable[Any], seed: int, key: str = "train") -> None:
        self.source = source
        self.position = 0
        self.order = 0
        self._seed, self._key = seed, key
        self._batches: Iterator[Any] | None = None
        self._random = SeparateGenerators()
        self._tape: list[Any] = []
        self._tape_bytes = 0
        self._broken: Exception | None = None
        self._live = self._passes_of_stream()
        self.is_stream = not isinstance(source, Sequence) and not loaders.is_indexed(source)
        #: Batches in one pass. For a stream it is known once the first pass has ended.
        self.length = None if self.is_stream else len(cast("Sequence[Any]", source))
        #: Whether a stream could not be restarted, so that its tape is being repeated.
        self.ran_out = False
        #: Positions in one pass that are held out for scoring. That same pass is then repeated
        #: without them, since a new shuffle would mix their rows back in.
        self.reserved = range(0)
        if self.length == 0:
            raise WorkloadError(loaders.empty_data_message(source, key))

    def seek(self, position: int, order: int = 0) -> None:
        """Go to a batch. Each `order` is a different shuffle, if the source shuffles at all."""
        self.position, self.order, self._batches = position, order, None

    def close(self) -> None:
        """Release the loader's worker processes."""
        self._batches, self._live = None, iter(())

    def peek(self, count: int, position: int | None = None) -> Iterator[Any]:
        """Yield up to one pass of batches from here or from `position`, and then seek back."""
        before, reserved = (self.position, self.order), self.reserved
        self.seek(self.position if position is None else position, self.order)
        self.reserved = range(0)
        try:
            for index in range(count):
                batch = next(self)  # a stream's length is known only once it ends
                if self.length and index >= self.length:
                    return
                yield batch
        finally:
            self.seek(*before)
            self.reserved = reserved

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self._avoid_reserved()
        if isinstance(self.source, Sequence):
            batch = self.source[self.position % len(self.source)]
        else:
            batch = self._load()
        if self._avoid_reserved():  # that load revealed where the pass ends
            return next(self)
        self.position += 1
        return batch

    def _avoid_reserved(self) -> bool:
        """Seek past the reserved batches, unless they are all the data. Return whether it moved."""
        reserved, length, position = self.reserved, self.length, self.position
        if not reserved or (length and len(reserved) >= length):
            return False
        if position in reserved:
            position = reserved.stop
        if length and position // length > reserved.start // length:
            position = reserved.start - reserved.start % length
            position = reserved.stop if position in reserved else position
        if has_moved := position != self.position:
            self.seek(position, self.order)
        return has_moved

    def _load(self) -> Any:
        self._random.swap()
        try:
            if self._batches is None:
                self._batches = self._from_tape() if self.is_stream else self._from_loader()
            return next(self._batches)
        except Exception as error:
            # Keep the error, since a generator that has raised looks like one that has ended.
            self._batches, self._broken = None, error if self.is_stream else None
            raise
        finally:
            self._random.swap()

    def _open(self, *identity: int, skip: int = 0) -> Iterator[Any]:
        seed = derive(self._seed, self._key, *identity)
        seed = seed if loaders.is_split_across_ranks(self.source) else for_replica(seed)
        seed_all(seed, host_only=True)
        return loaders.open_pass(self.source, seed, sum(identity), skip)

    def _from_loader(self) -> Iterator[Any]:
        assert self.length
        first, skip = divmod(self.position, self.length)
        for epoch in itertools.count(first):
            before = self.position
            yield from self._open(0 if self.reserved else self.order, epoch, skip=skip)
            if self.position == before and not skip:
                raise WorkloadError(loaders.empty_data_message(self.source, self._key))
            skip = 0

    def _from_tape(self) -> Iterator[Any]:
        while True:
            if self.position < len(self._tape) or self.ran_out:
                yield self._tape[self.position % len(self._tape)]
                continue
            if self._broken:
                raise self._broken
            try:
                batch = next(self._live)
            except StopIteration:
                self.ran_out = True
                continue
            if self._tape_bytes < TAPE_BYTES:
                self._tape.append(copy_to(batch, None))  # the stream may reuse its buffers
                self._tape_bytes += 1024 + count_bytes(batch)
            else:
                yield batch

    def _passes_of_stream(self) -> Iterator[Any]:
        for epoch in itertools.count():
            count = 0
            for batch in self._open(epoch):
                count += 1
                yield batch
            if not count:
                if not epoch:
                    raise WorkloadError(loaders.empty_data_message(self.source, self._key))
                return
            self.length = self.length or count
