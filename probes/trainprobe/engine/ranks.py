"""The processes that train one model together. A workload from a factory has only one.

Each rank runs the same engine on its own batches. Before the engine branches on its data, the ranks
must agree, or some would wait for ever in a collective that the others never reach.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from trainprobe.errors import OptionError

Value = TypeVar("Value")


@dataclass
class RankGroup:
    count: int = 1
    #: The number of data-parallel replicas, and this rank's index among them.
    replicas: int = 1
    replica: int = 0
    #: This rank's share of the host's free memory, if the probe has sent it.
    free_memory: int | None = None
    exchange: Callable[[Any], list[Any]] = lambda value: [value]

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's value, in the order of the ranks. Every rank must call this."""
        return self.exchange(value) if self.count > 1 else [value]

    def every(self, holds: bool) -> bool:
        """Return whether the condition holds on every rank."""
        return all(self.gather(holds))

    def mean(self, value: float) -> float:
        return sum(self.gather(value)) / self.count

    def share_of(self, batch_size: int) -> int:
        """Return one rank's share of a global batch size."""
        if batch_size % self.replicas:
            raise OptionError(
                f"A batch of {batch_size:,} does not divide among {self.replicas} ranks. Give a "
                f"multiple of {self.replicas}: the size is that of the global batch."
            )
        return batch_size // self.replicas


RANKS = RankGroup()


def is_sharded(tensor: Tensor) -> bool:
    """Return whether each rank holds only a part of the tensor, as under FSDP2."""
    return hasattr(tensor, "to_local")


def shard_of(tensor: Tensor) -> Tensor:
    """Return the very tensor that stores this rank's part, so that its `data` can be replaced."""
    return getattr(tensor, "_local_tensor", tensor)


def reshard(module: Any) -> None:
    """Put FSDP2's shards back: after a forward pass with no backward, it keeps the full weights."""
    if hasattr(type(module), "set_requires_gradient_sync"):
        module.reshard()
