"""Hashing all of a workload's data, if it can be read quickly."""

import time

from trainprobe.caching.digest import digest
from trainprobe.engine.data.batches import tensors_in
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer

MAX_SECONDS = 5.0
# Reading is timed for this long before its total is predicted.
_MIN_TIMED_SHARE = 0.1


def data_digest(trainer: Trainer) -> str | None:
    """Return a digest of the training and validation data on every rank.

    Return `None` if there is a stream, or if reading would take too long.
    """
    # One pass may leave rows out, as with `drop_last`. A second is shuffled differently.
    digests = [_read(trainer.stream, passes=2)]
    if digests[0] and trainer.val_stream:
        digests.append(_read(trainer.val_stream, passes=1))
    return digest(RANKS.gather(digests)) if all(digests) else None


def _read(stream: BatchStream, passes: int) -> str | None:
    """Hash the batches. The ranks stop together, since loading may be a collective operation."""
    length = None if stream.is_stream else stream.length
    if set(RANKS.gather(length)) != {length} or not length:
        return None
    digests, began = list[str](), 0.0
    for start in range(0, passes * length, length):
        for batch in stream.peek(length, start):
            digests.append(digest([batch, list(tensors_in(batch))]))
            began = began or time.monotonic()  # starting the loader's workers is not timed
            if len(digests).bit_count() == 1:
                spent = (time.monotonic() - began) / MAX_SECONDS
                is_slow = spent > max(_MIN_TIMED_SHARE, len(digests) / (passes * length))
                if not RANKS.every(not is_slow):
                    return None
    return digest(digests)
