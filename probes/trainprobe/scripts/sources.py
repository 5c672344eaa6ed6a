"""Where a loop's batches come from: a DataLoader, a function of its own, or chance alone."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader

from trainprobe.engine.data.batches import tensors_in
from trainprobe.scripts.sandbox.isolation import is_users

_NO_FUNCTION = inspect.CO_GENERATOR | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class OwnBatches:
    """Training data that the script batches by itself."""

    why_fixed = (
        "The script makes or groups its batches in its own way, so their size cannot be changed. "
        "That needs one DataLoader and a plain step, or a factory with a `batch_size` argument."
    )


class Pass:
    """Stands in for a loader's iterator. `fetch` decides what the script gets from it."""

    def __init__(
        self, loader: Any, start: Callable[[], Iterator[Any]], fetch: Callable[["Pass"], Any]
    ) -> None:
        self.loader, self.count = loader, 0
        self._start, self._fetch = start, fetch
        self._batches: Iterator[Any] | None = None

    def load(self) -> Any:
        if self._batches is None:
            self._batches = self._start()
        return next(self._batches)

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> Any:
        batch = self._fetch(self)
        self.count += 1
        return batch

    def __len__(self) -> int:
        return len(self.loader)


def plain_loader(loader: Any) -> Any:
    """Accelerate's wrapper only moves batches to the device, and hides the loader's sampler."""
    return getattr(loader, "base_dataloader", loader)


def length_of(source: Any) -> float | None:
    """The batches in a pass, where that can be known without loading them."""
    if isinstance(source, Sampler):
        return math.inf
    try:
        return len(source)
    except TypeError:
        return None


def last_batch(loader: Any, batch: Any) -> Any:
    """A full batch, cut to the size of the loader's last one."""
    size = getattr(loader, "batch_size", None)
    if not (isinstance(loader, DataLoader) and size) or loader.drop_last:
        return batch
    left = (length_of(loader.sampler) or size) % size or size
    return tree_map_only(Tensor, lambda t: t[: int(left)] if t.shape[:1] == (size,) else t, batch)


def without_workers(loader: Iterable[Any]) -> Iterable[Any]:
    """For one batch, or for a loader of an earlier start, whose classes no worker could find."""
    if not isinstance(loader, DataLoader):
        return loader
    clone = copy.copy(loader)
    vars(clone).update(num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0)
    return clone


@dataclass(kw_only=True, eq=False)
class Sampler(OwnBatches):
    """A function of the script's that gives a batch, such as `get_batch("train")`."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    batch_size: int | None = None
    #: The batches in a pass; without it they never end.
    length: int | None = None

    def __iter__(self) -> Iterator[Any]:
        return (
            self.function(**self.arguments)
            for _ in itertools.islice(itertools.count(), self.length)
        )

    def __str__(self) -> str:
        shown = (repr(value) for value in self.arguments.values() if isinstance(value, str | int))
        return f"{self.function.__name__}({', '.join(shown)})"


def identity(arguments: dict[str, Any]) -> tuple[object, ...]:
    return tuple(v if isinstance(v, str | int | float) else id(v) for v in arguments.values())


@dataclass(kw_only=True)
class Call:
    code: CodeType
    arguments: dict[str, Any]
    result: list[Tensor] = field(default_factory=list)


class Calls:
    """A profiler that notes which of the script's functions return data."""

    def __init__(self) -> None:
        self.returned: list[Call] = []
        #: The calls of an evaluation, which may show its data.
        self.without_gradients: list[Call] = []
        self._open: dict[FrameType, Call] = {}

    def note(self, frame: FrameType, event: str, result: Any) -> None:
        code = frame.f_code
        if event == "call" and not code.co_flags & _NO_FUNCTION and is_users(code.co_filename):
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            self._open[frame] = Call(code=code, arguments={n: frame.f_locals[n] for n in names})
        elif event == "return" and (call := self._open.pop(frame, None)):
            if not torch.is_grad_enabled():
                if not any(isinstance(value, Tensor) for value in call.arguments.values()):
                    self.without_gradients.append(call)
                return
            is_batch = isinstance(result, Tensor | tuple | list | dict)
            call.result = list(tensors_in(result)) if is_batch else []
            if call.result and not any(tensor.requires_grad for tensor in call.result):
                self.returned.append(call)

    def sampler_of(self, inputs: Tensor, values: Iterable[object]) -> Sampler | None:
        """The outermost function that gave these inputs, if it is always called in one way."""
        for call in reversed(self.returned):
            if any(_is_same_data(inputs, tensor) for tensor in call.result):
                same = [other for other in self.returned if other.code is call.code]
                holders = (type(value) for value in call.arguments.values())
                methods = [inspect.getattr_static(h, call.code.co_name, None) for h in holders]
                for function in (*values, *methods):
                    is_it = inspect.isfunction(function) and function.__code__ is call.code
                    if is_it and len({identity(other.arguments) for other in same}) == 1:
                        return Sampler(function=function, arguments=call.arguments)  # type: ignore[arg-type]
        return None


def _is_same_data(one: Tensor, other: Tensor) -> bool:
    is_alike = one.layout is other.layout is torch.strided and one.numel() == other.numel()
    return is_alike and torch.equal(one.flatten(), other.flatten().to(one))


@dataclass(frozen=True, kw_only=True)
class Draw:
    """Stands for the batch that the script draws itself, from this seed."""

    position: int
    seed: int


@dataclass(kw_only=True)
class Draws(OwnBatches):
    batch_size: int

    def __iter__(self) -> Iterator[Draw]:
        for position in itertools.count():
            yield Draw(position=position, seed=int(torch.randint(2**31, (), device="cpu")))


@dataclass(kw_only=True)
class Groups(OwnBatches):
    """Batches by the step, for a loop that accumulates in its own way."""

    batches: Iterable[Any]
    size: int
    batch_size: int

    def __iter__(self) -> Iterator[list[Any]]:
        batches = iter(self.batches)
        while group := list(itertools.islice(batches, self.size)):
            yield group
