"""The processes that train one model together. A factory's workload has only one.

Each rank runs the same engine on its own batches. So wherever the engine branches on its data, it
first agrees with the others: a rank that went another way would leave them in a collective.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from trainprobe.errors import OptionError

Value = TypeVar("Value")


@dataclass
class Ranks:
    count: int = 1
    #: How many different batches the ranks train on at once, and which of those this one has.
    replicas: int = 1
    replica: int = 0
    #: This rank's share of the host's free memory, where it has been told that.
    free_memory: int | None = None
    exchange: Callable[[Any], list[Any]] = lambda value: [value]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, by rank. All must call it."""
        return self.exchange(value) if self.count > 1 else [value]

    def every(self, holds: bool) -> bool:
        return all(self.gather(holds))

    def mean(self, value: float) -> float:
        return sum(self.gather(value)) / self.count

    def share_of(self, batch_size: int) -> int:
        """One rank's part of a global batch."""
        if batch_size % self.replicas:
            raise OptionError(
                f"A batch of {batch_size:,} does not divide among {self.replicas} ranks. Give a "
                f"multiple of {self.replicas}: the size is that of the global batch."
            )
        return batch_size // self.replicas


RANKS = Ranks()


def is_sharded(tensor: Tensor) -> bool:
    """Whether each rank has only a part of it, as under FSDP2."""
    return hasattr(tensor, "to_local")


def shard_of(tensor: Tensor) -> Tensor:
    """This rank's part, in the same memory."""
    return getattr(tensor, "_local_tensor", tensor)


def reshard(module: Any) -> None:
    """After a forward pass with no backward, FSDP2 keeps whole weights in place of the shards."""
    if hasattr(type(module), "set_requires_gradient_sync"):
        module.reshard()
