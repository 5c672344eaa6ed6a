"""Where a loop's batches come from: a DataLoader, a function of its own, or chance alone."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import BatchSampler, DataLoader, SubsetRandomSampler

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import tensors_in
from trainprobe.loop.variables import Variables
from trainprobe.tracebacks import is_users
from trainprobe.words import counted

if TYPE_CHECKING:
    from trainprobe.loop.watcher import Watcher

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
        self, loader: Any, start: Callable[[], Iterator[Any]], fetch: Callable[..., Any]
    ) -> None:
        self.loader, self.count = loader, 0
        self._start, self._fetch = start, fetch
        self._batches: Iterator[Any] | None = None

    def reopen(self) -> None:
        self.count, self._batches = 0, None

    def load(self) -> Any:
        if self._batches is None:
            self._batches = self._start()
        return next(self._batches)

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> Any:
        batch = self._fetch(self.loader, self.count, self.load)
        self.count += 1
        return batch

    def __len__(self) -> int:
        return len(self.loader)


def plain_loader(loader: Any) -> Any:
    """Accelerate's wrapper only moves batches to the device, and hides the loader's sampler."""
    return getattr(loader, "base_dataloader", loader)


def as_data(source: Any) -> Any:
    """The source as the engine can shuffle and resize it."""
    loader = plain_loader(source)
    if type(source).__name__ == "DataLoaderDispatcher" and source.state.num_processes > 1:
        return source  # only the first rank reads from it
    shard: Any = getattr(loader, "batch_sampler", None)
    whole = getattr(shard, "batch_sampler", None)
    if type(shard).__name__ != "BatchSamplerShard" or type(whole) is not BatchSampler:
        return loader
    rows = Share(whole.sampler, shard.process_index, shard.num_processes)
    size = whole.batch_size // (rows.num_replicas if shard.split_batches else 1)
    return loaders.with_batches(loader, BatchSampler(rows, size, whole.drop_last))


@dataclass
class Share:
    """One rank's rows of a sampler that Accelerate has divided by whole batches."""

    sampler: Any
    rank: int
    num_replicas: int

    @property
    def generator(self) -> Any:
        return getattr(self.sampler, "generator", None)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler = copy.copy(self.sampler)
            self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.sampler) // self.num_replicas

    def __iter__(self) -> Iterator[Any]:
        end = len(self) * self.num_replicas
        return itertools.islice(self.sampler, self.rank, end, self.num_replicas)


def identity_of(source: Any) -> object:
    """Two loaders are one source if they have one data set, and no sampler picks rows of it."""
    loader = plain_loader(source)
    if not isinstance(loader, DataLoader):
        return id(source)
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    rows: Any = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    is_listed = isinstance(rows, list | range) or getattr(rows, "ndim", 0) == 1
    first = int(rows[0]) if is_listed and len(rows) else None
    return id(loader.dataset), length_of(rows), first


def describe_source(source: Any) -> str:
    if source is None:
        return "its own code"
    if isinstance(source, Sampler):
        return str(source)
    length = length_of(source)
    return f"a DataLoader of {counted(int(length), 'batch', 'batches')}" if length else "a stream"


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
    """For one batch."""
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


def _identity(arguments: dict[str, Any]) -> tuple[object, ...]:
    return tuple(v if isinstance(v, str | int | float) else id(v) for v in arguments.values())


def _arguments_in(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return {name: frame.f_locals[name] for name in names}


class Samplers:
    """The function that gave the first steps their batches, if one did, by its arguments."""

    def __init__(self, watcher: "Watcher", variables: Variables) -> None:
        self.code: CodeType | None = None
        self._watcher, calls = watcher, watcher.calls
        self._known: dict[object, Sampler] = {}
        watcher.calls = Calls()
        if watcher.trained_on or watcher.inputs is None:
            return
        if not (train := calls.sampler_of(watcher.inputs, (v for _, v in variables.items()))):
            return
        self._train, self.code = train, train.function.__code__
        self._known[_identity(train.arguments)] = train
        watcher.trained_on[train] = sum(call.code is self.code for call in calls.returned)
        for call in calls.without_gradients:
            if call.code is self.code:
                watcher.evaluated_on[self._called_with(call.arguments)] = None

    def called_in(self, frame: FrameType) -> Sampler:
        return self._called_with(_arguments_in(frame))

    def hook(self, variables: Variables) -> None:
        """From now on, the script's calls of the function go through the watcher."""
        if self.code is None:
            return
        function = self._train.function
        signature = inspect.signature(function)

        def sample(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            source = self._called_with(bound.arguments)
            return self._watcher.fetch(source, 0, partial(function, *args, **kwargs))

        variables.replace(function, sample)
        for value in self._train.arguments.values():
            if inspect.getattr_static(type(value), function.__name__, None) is function:
                setattr(type(value), function.__name__, sample)

    def _called_with(self, arguments: dict[str, Any]) -> Sampler:
        if (key := _identity(arguments)) not in self._known:
            self._known[key] = Sampler(function=self._train.function, arguments=arguments)
        return self._known[key]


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
            self._open[frame] = Call(code=code, arguments=_arguments_in(frame))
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
                    if is_it and len({_identity(other.arguments) for other in same}) == 1:
                        return Sampler(function=function, arguments=call.arguments)  # type: ignore[arg-type]
        return None


def _is_same_data(one: Tensor, other: Tensor) -> bool:
    is_alike = one.layout is other.layout is torch.strided and one.numel() == other.numel()
    return is_alike and torch.equal(one.flatten(), other.flatten().to(one))


@dataclass(frozen=True, kw_only=True)
class Draw:
    """Stands for the batch that the script draws itself, from this seed."""

    described_as = "drawn by the script itself"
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
