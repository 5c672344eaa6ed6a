"""What a user's environment may lack: NumPy, and the features of a newer torch or Python."""

import importlib
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

import torch

np: Any = importlib.import_module("numpy") if find_spec("numpy") else None


def is_array(value: object) -> bool:
    return np is not None and isinstance(value, np.ndarray)


def eagerly() -> AbstractContextManager[Any]:
    """Return a context in which compiled code runs eagerly. Before torch 2.6 it has no effect."""
    stance = getattr(torch.compiler, "set_stance", None)
    return stance("force_eager") if stance else nullcontext()


@contextmanager
def without_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
