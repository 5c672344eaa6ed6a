"""The global random generators of torch, NumPy and Python, as one."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
import torch


class RandomState(NamedTuple):
    python: Any
    numpy: Any
    cpu: torch.Tensor
    cuda: list[torch.Tensor]
    mps: torch.Tensor | None

    @classmethod
    def capture(cls, *, host_only: bool = False) -> Self:
        cuda = not host_only and torch.cuda.is_available()
        mps = not host_only and torch.backends.mps.is_available()
        return cls(
            random.getstate(),
            np.random.get_state(),
            torch.get_rng_state(),
            torch.cuda.get_rng_state_all() if cuda else [],
            torch.mps.get_rng_state() if mps else None,
        )

    def as_data(self) -> list[Any]:
        """Without NumPy's array, which `torch.load(weights_only=True)` would refuse."""
        kind, key, *rest = self.numpy
        return list(self._replace(numpy=(kind, key.tolist(), *rest)))

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)
        if self.cuda:
            torch.cuda.set_rng_state_all(self.cuda)
        if self.mps is not None:
            torch.mps.set_rng_state(self.mps)


def seed_all(seed: int, *, host_only: bool = False) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if not host_only and torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)
    if not host_only and torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)


def derive(*parts: object) -> int:
    """A seed for one purpose, unrelated to the seeds for others."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from this seed, then put the generators back as they were."""
    before = RandomState.capture()
    try:
        seed_all(seed)
        yield
    finally:
        before.restore()
