"""Calling the user's factory: to build the workload, and to get its data at other batch sizes."""

import gc
import inspect
import math
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import count_examples
from trainprobe.engine.data.counting import ExampleCounter, wrong_size_error
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.randomness import seed_all, seeded
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.validation import validate
from trainprobe.workloads import targets
from trainprobe.workloads.workload import Workload, as_workload


@dataclass(frozen=True, kw_only=True)
class BuiltWorkload:
    workload: Workload
    #: The `steps` that the workload's schedule was written for.
    scheduled_steps: int | None
    #: The factory's `batch_size` argument, whether passed or by default.
    argument: int | None
    #: The baseline batch size, if a different one was requested.
    baseline_size: int | None = None

    @property
    def epochs(self) -> int | None:
        steps, length = self.workload.steps, loaders.length_of(self.workload.train)
        return math.ceil(steps * self.workload.accumulation / length) if steps and length else None

    def count_examples(self, stream: BatchStream) -> ExampleCounter:
        """Return the counter for this data. Raise if a requested batch size had no effect."""
        counter = ExampleCounter.of(stream, self.argument, self.workload.accumulation)
        if counter.doubt and self.baseline_size:
            [first] = stream.peek(1)
            if count_examples(first) == self.baseline_size:
                raise wrong_size_error(self.argument or counter.size, self.baseline_size)
        return counter


def build_at(
    factory: targets.Factory, params: dict[str, Any], seed: int, batch_size: int | None
) -> BuiltWorkload:
    """Build the workload, at `batch_size` if given. The real run keeps its length in examples."""
    takes_size = targets.takes(factory, "batch_size")
    argument = targets.argument(factory, params, "batch_size") if takes_size else None
    if batch_size and argument is inspect.Parameter.empty:  # the argument has no default
        params, argument, batch_size = params | {"batch_size": batch_size}, batch_size, None
    argument = argument if isinstance(argument, int) else None
    workload = _call(factory, params, seed)
    if batch_size is None:
        return BuiltWorkload(workload=workload, scheduled_steps=workload.steps, argument=argument)
    baseline_size, steps = loaders.stated_batch_size(workload.train) or argument, workload.steps
    if takes_size:
        model = weakref.ref(workload.model)
        del workload
        _collect_garbage(model)
        workload = _call(factory, params | {"batch_size": batch_size}, seed)
    stated = loaders.stated_batch_size(workload.train)
    if not takes_size or (stated and batch_size not in (stated, stated * workload.accumulation)):
        workload.train = loaders.resized(workload.train, batch_size)
    size = loaders.stated_batch_size(workload.train) or batch_size
    if steps and baseline_size:
        steps = max(1, round(steps * baseline_size / size))
    return BuiltWorkload(
        workload=replace(workload, steps=steps),
        scheduled_steps=workload.steps,
        argument=batch_size,
        baseline_size=None if baseline_size == size else baseline_size,
    )


class DataResizer:
    """Returns the training data at any batch size.

    It keeps its latest result, because the factory may be slow to call.
    """

    def __init__(
        self, factory: targets.Factory, params: dict[str, Any], seed: int, baseline: Iterable[Any]
    ) -> None:
        self._factory, self._params, self._seed, self._baseline = factory, params, seed, baseline
        self._kept: dict[int, Iterable[Any]] = {}

    def __call__(self, batch_size: int) -> Iterable[Any]:
        batch_size = RANKS.share_of(batch_size)
        # The factory builds a second model too, so it is called only for data that needs it.
        if not targets.takes(self._factory, "batch_size") or _has_standard_sampler(self._baseline):
            return loaders.resized(self._baseline, batch_size)
        if batch_size in self._kept:
            return self._kept[batch_size]
        self._kept = {}
        with seeded(self._seed):
            workload = _call(self._factory, self._params | {"batch_size": batch_size}, self._seed)
        train, model = workload.train, weakref.ref(workload.model)
        del workload
        _collect_garbage(model)
        if loaders.is_resizable(train) and loaders.stated_batch_size(train) != batch_size:
            train = loaders.resized(train, batch_size)
        if isinstance(train, Sequence) or loaders.is_indexed(train):
            self._kept[batch_size] = train
        return train


def _call(factory: targets.Factory, params: dict[str, Any], seed: int) -> Workload:
    seed_all(seed)
    workload = as_workload(targets.call(factory, params))
    if not workload.hooks.is_script:
        workload.train, workload.val = loaders.unwrap(workload.train), loaders.unwrap(workload.val)
    validate(workload)
    return workload


def _collect_garbage(model: weakref.ref[Any]) -> None:
    """Free a model that a reference cycle keeps alive, since two models may not fit in memory."""
    if model() is not None:
        gc.collect()


def _has_standard_sampler(source: object) -> bool:
    """Return whether the sampler is torch's. A custom one may depend on the batch size."""
    if not loaders.is_indexed(source) or not loaders.is_resizable(source):
        return False
    return type(getattr(source.batch_sampler, "sampler", None)).__module__.startswith("torch.")
