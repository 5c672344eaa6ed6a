"""Seeding, saving and restoring the global random generators of torch, NumPy and Python.

Nothing here initialises CUDA, since the user's file may still set CUDA_VISIBLE_DEVICES.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from trainprobe.engine.optional import np
from trainprobe.engine.ranks import RANKS


class RandomState(NamedTuple):
    python: Any
    numpy: Any
    cpu: torch.Tensor
    #: Empty if CUDA was not yet initialised, and `None` if torch was built without it.
    cuda: list[torch.Tensor] | None
    mps: torch.Tensor | None

    @classmethod
    def capture(cls) -> "RandomState":
        cuda = None
        if torch.backends.cuda.is_built():
            cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        mps = torch.backends.mps.is_available()
        return cls(
            random.getstate(),
            np and np.random.get_state(),
            torch.get_rng_state(),
            cuda,
            torch.mps.get_rng_state() if mps else None,
        )

    def as_data(self) -> list[Any]:
        """Return the state without NumPy's array, which `torch.load(weights_only=True)` rejects."""
        if not self.numpy:
            return list(self)
        kind, key, *rest = self.numpy
        return list(self._replace(numpy=(kind, key.tolist(), *rest)))

    def restore(self) -> None:
        random.setstate(self.python)
        if self.numpy:
            np.random.set_state(self.numpy)
        torch.set_rng_state(self.cpu)
        if self.cuda:
            torch.cuda.set_rng_state_all(self.cuda)
        elif self.cuda is not None:  # CUDA would have started from `torch.manual_seed`'s seed
            torch.cuda.manual_seed_all(torch.initial_seed())
        if self.mps is not None:
            torch.mps.set_rng_state(self.mps)


class SeparateGenerators:
    """A second set of host generators. Each `swap` exchanges it with the global set."""

    def __init__(self) -> None:
        self._python, self._cpu = random.getstate(), torch.get_rng_state()
        self._numpy = np and np.random.MT19937(0)

    def swap(self) -> None:
        python, cpu = random.getstate(), torch.get_rng_state()
        random.setstate(self._python)
        torch.set_rng_state(self._cpu)
        self._python, self._cpu = python, cpu
        if np:  # swap the object, since copying its state is slow next to a small model's step
            other = np.random.get_bit_generator()
            np.random.set_bit_generator(self._numpy)
            self._numpy = other


def seed_all(seed: int, *, host_only: bool = False) -> None:
    random.seed(seed)
    if np:
        np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if not host_only and torch.backends.cuda.is_built():
        torch.cuda.manual_seed_all(seed)  # deferred until CUDA is initialised
    if not host_only and torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)


def derive(*parts: object) -> int:
    """Derive a seed from these parts, independent of the seeds derived from any others."""
    return int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest(), "big")


def for_replica(seed: int) -> int:
    """Return this replica's seed, so that ranks with different batches draw different numbers."""
    return derive(seed, RANKS.replica) if RANKS.replica else seed


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for the length of the block, and then restore them."""
    before = RandomState.capture()
    try:
        seed_all(seed)
        yield
    finally:
        before.restore()
