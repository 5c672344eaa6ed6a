"""Calling the factory: for the workload, and for its data at other batch sizes."""

import gc
import inspect
import math
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import count_examples
from trainprobe.engine.data.counting import ExampleCounter, wrong_size
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.randomness import seed_all, seeded
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.validation import validate
from trainprobe.workloads import targets
from trainprobe.workloads.workload import Workload, as_workload


@dataclass(frozen=True, kw_only=True)
class Built:
    workload: Workload
    #: The `steps` that its schedule was written for.
    own_steps: int | None
    #: What the factory was given as `batch_size`, or has by default.
    argument: int | None
    #: Its own batch size, if another was asked for.
    size_before: int | None = None

    @property
    def epochs(self) -> int | None:
        steps, length = self.workload.steps, loaders.length_of(self.workload.train)
        return math.ceil(steps * self.workload.accumulation / length) if steps and length else None

    def count_examples(self, stream: BatchStream) -> ExampleCounter:
        """Raises if the batches have kept a size that was to be changed."""
        counter = ExampleCounter.of(stream, self.argument, self.workload.accumulation)
        if counter.doubt and self.size_before:
            [first] = stream.peek(1)
            if count_examples(first) == self.size_before:
                raise wrong_size(self.argument or counter.size, self.size_before)
        return counter


def build_at(
    factory: targets.Factory, params: dict[str, Any], seed: int, batch_size: int | None
) -> Built:
    """At `batch_size`, if that is given. The real run keeps its length in examples."""
    takes_size = targets.takes(factory, "batch_size")
    argument = targets.argument(factory, params, "batch_size") if takes_size else None
    if batch_size and argument is inspect.Parameter.empty:  # it has no size of its own
        params, argument, batch_size = params | {"batch_size": batch_size}, batch_size, None
    argument = argument if isinstance(argument, int) else None
    workload = _call(factory, params, seed)
    if batch_size is None:
        return Built(workload=workload, own_steps=workload.steps, argument=argument)
    own_size, steps = loaders.stated_batch_size(workload.train) or argument, workload.steps
    if takes_size:
        model = weakref.ref(workload.model)
        del workload
        _let_go(model)
        workload = _call(factory, params | {"batch_size": batch_size}, seed)
    stated = loaders.stated_batch_size(workload.train)
    if not takes_size or (stated and batch_size not in (stated, stated * workload.accumulation)):
        workload.train = loaders.resized(workload.train, batch_size)
    size = loaders.stated_batch_size(workload.train) or batch_size
    if steps and own_size:
        steps = max(1, round(steps * own_size / size))
    return Built(
        workload=replace(workload, steps=steps),
        own_steps=workload.steps,
        argument=batch_size,
        size_before=None if own_size == size else own_size,
    )


class Resizer:
    """The training data at any batch size. Keeps the last, since a factory may be slow to call."""

    def __init__(
        self, factory: targets.Factory, params: dict[str, Any], seed: int, own: Iterable[Any]
    ) -> None:
        self._factory, self._params, self._seed, self._own = factory, params, seed, own
        self._kept: dict[int, Iterable[Any]] = {}

    def __call__(self, batch_size: int) -> Iterable[Any]:
        batch_size = RANKS.share_of(batch_size)
        # The factory builds a second model too, so it is called only for data that needs it.
        if not targets.takes(self._factory, "batch_size") or _has_standard_sampler(self._own):
            return loaders.resized(self._own, batch_size)
        if batch_size in self._kept:
            return self._kept[batch_size]
        self._kept = {}
        with seeded(self._seed):
            workload = _call(self._factory, self._params | {"batch_size": batch_size}, self._seed)
        train, model = workload.train, weakref.ref(workload.model)
        del workload
        _let_go(model)
        if loaders.is_resizable(train) and loaders.stated_batch_size(train) != batch_size:
            train = loaders.resized(train, batch_size)
        if isinstance(train, Sequence) or loaders.is_indexed(train):
            self._kept[batch_size] = train
        return train


def _call(factory: targets.Factory, params: dict[str, Any], seed: int) -> Workload:
    seed_all(seed)
    workload = as_workload(targets.call(factory, params))
    if not workload.hooks.is_script:
        workload.train, workload.val = loaders.plain(workload.train), loaders.plain(workload.val)
    validate(workload)
    return workload


def _let_go(model: weakref.ref[Any]) -> None:
    """Two models may not fit at once, and one that is in a reference cycle outlives its name."""
    if model() is not None:
        gc.collect()


def _has_standard_sampler(source: object) -> bool:
    """Any other may have been built for its batch size, as one of so many rows a class is."""
    if not loaders.is_indexed(source) or not loaders.is_resizable(source):
        return False
    return type(getattr(source.batch_sampler, "sampler", None)).__module__.startswith("torch.")
