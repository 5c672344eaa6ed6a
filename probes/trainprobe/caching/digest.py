"""Hashing any value by its content, with the same result in every process."""

import contextlib
import ctypes
import hashlib
import random
import types
from collections import deque
from collections.abc import Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.engine.optional import is_array, np
from trainprobe.engine.ranks import shard_of
from trainprobe.engine.state.snapshot import holds_state

_LITERAL = (type(None), bool, int, float, complex, str, bytes, torch.dtype, PurePath)
_LITERAL += (np.generic,) if np else ()  # type: ignore[assignment]


def digest(value: object, *, parameters: bool = True) -> str:
    """Hash a value by its content.

    Only the type counts for objects from libraries and, without `parameters`, for parameters.
    """
    hasher = _Hasher(parameters)
    hasher.add(value)
    return hasher.hash.hexdigest()[:24]


class _Hasher:
    def __init__(self, parameters: bool) -> None:
        self.hash = hashlib.sha256()
        self._parameters = parameters
        # The objects are kept alive, so that their ids are not reused.
        self._seen: dict[int, object] = {}

    def add(self, value: Any) -> None:
        self.hash.update(f"<{type(value).__qualname__}>".encode())
        if isinstance(value, _LITERAL):
            self.hash.update(ascii(value).encode())
        elif isinstance(value, tuple) or id(value) not in self._seen:
            self._seen[id(value)] = value
            for part in self._parts(value):
                self.add(part)
            self.hash.update(b"</>")

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case nn.Parameter() if not self._parameters:
                return []
            case Tensor():
                return self._tensor(shard_of(value))
            case _ if is_array(value):
                return [value.tolist() if value.dtype == object else value.tobytes(), value.shape]
            case Mapping():
                return list(value.items())
            case list() | tuple() | deque():
                return list(value)
            case set() | frozenset():
                return sorted(map(digest, value))
            case _ if hasattr(type(value), "model_dump_json"):  # pydantic's
                return [value.model_dump_json()]
            case torch.Generator():
                return [value.get_state()]
            case _ if np and isinstance(value, np.random.Generator):
                return [value.bit_generator.state]
            case _ if np and isinstance(value, np.random.RandomState):
                return [value.get_state()]
            case random.Random() if not isinstance(value, random.SystemRandom):
                return [value.getstate()]
            case partial():
                return [value.func, value.args, value.keywords]
            case types.FunctionType():
                return [value.__code__, value.__defaults__, _captured_settings(value)]
            case types.CodeType():
                return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, nn.Module):
            return [getattr(type(value), "forward", None), vars(value)]
        return [vars(value)] if holds_state(value) else []

    def _tensor(self, tensor: Tensor) -> list[Any]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            return []
        if tensor.is_nested:
            return list(tensor.unbind())
        if tensor.layout is not torch.strided:
            sparse = tensor.detach().to_sparse().coalesce()
            return [sparse.indices(), sparse.values()]
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach()
        flat = plain.cpu().resolve_conj().reshape(-1)
        if flat.stride() != (1,):
            flat = flat.clone(memory_format=torch.contiguous_format)
        self.hash.update((ctypes.c_char * flat.nbytes).from_address(flat.data_ptr() or 1))
        return [tuple(tensor.shape), tensor.dtype, tensor.requires_grad]


def _captured_settings(function: types.FunctionType) -> list[Any]:
    """Return the plain values in a closure. Its other cells may hold entire data sets."""
    settings = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            if isinstance(cell.cell_contents, _LITERAL):
                settings.append(cell.cell_contents)
    return settings
