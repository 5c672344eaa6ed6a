"""What a probe is handed."""

import importlib
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trainprobe.caching.digest import digest
from trainprobe.caching.trial_cache import TrialCache
from trainprobe.engine.data.batches import count_examples
from trainprobe.engine.data.loaders import stated_batch_size
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.schedules import Schedule
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError
from trainprobe.options import Probe
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.warm_up import warm_up


@dataclass(frozen=True)
class ProbeContext:
    """A trainer at the probe's starting point, the real run's schedule, a cache and a voice."""

    trainer: Trainer
    schedule: Schedule
    cache: TrialCache
    out: Reporter
    #: The training data at another batch size. Raises `WorkloadError` if that cannot be had.
    train_at: Callable[[int], Iterable[Any]]

    @cached_property
    def batch_size(self) -> int:
        """Examples in one batch. A step takes `accumulation` of those."""
        stream, position = self.trainer.stream, self.trainer.stream.position
        size = stated_batch_size(stream.source)
        if size is None:
            size = count_examples(stream.first(1)[0])
            stream.seek(position)
        return size

    @property
    def step_examples(self) -> int:
        return self.batch_size * self.trainer.workload.accumulation

    @property
    def run_examples(self) -> int:
        """The real run's length, which a change of batch size keeps."""
        return self.schedule.steps * self.step_examples

    def within(self, stage: str) -> "ProbeContext":
        return replace(self, out=self.out.within(stage))

    def note_assumed_length(self) -> None:
        """For a probe whose answer depends on the real run's length."""
        if self.trainer.workload.steps is None:
            self.out.finding(
                "note",
                "assumed_steps",
                f"The workload does not give `steps`, so a real run of {self.schedule.steps:,} "
                "steps was assumed. The answer depends on that length: add the key.",
            )

    @contextmanager
    def resized(self, batch_size: int, accumulation: int = 1) -> Iterator["ProbeContext"]:
        """The same model, as far into the data, with other batches and as many examples to go."""
        trainer = self.trainer
        stream, workload = trainer.stream, trainer.workload
        same = batch_size == self.batch_size
        position = stream.position * self.batch_size // batch_size
        steps = max(1, round(self.run_examples / (batch_size * accumulation)))
        before = stream.position
        resized = stream if same else BatchStream(self.train_at(batch_size), trainer.seed)
        changes = {"train": resized.source, "steps": workload.steps and steps}
        trainer.stream = resized
        trainer.workload = replace(workload, accumulation=accumulation, **changes)  # type: ignore[arg-type]
        trainer.begin(position)
        try:
            cache = self.cache.after(["batches of", batch_size, accumulation])
            yield replace(self, schedule=self.schedule.lasting(steps), cache=cache)
        finally:
            if not same:
                resized.close()
            trainer.stream, trainer.workload = stream, workload
            trainer.begin(before)

    def run(self, probe: Probe) -> None:
        """Run a probe from here, after its warm-up. It leaves the trainer wherever it ends."""
        module = importlib.import_module(f"trainprobe.probes.{probe.kind.replace('-', '_')}")
        module.run(probe, self.warmed(probe.after_steps or 0))

    def warmed(self, steps: int) -> "ProbeContext":
        """Train the first steps of the real run, and start from there."""
        if not steps:
            return self
        rates = [self.trainer.rates.own * share for share in self.schedule.opening(steps)]
        return replace(self, cache=warm_up(self.cache, self.out, rates))

    def repeats(self, count: int, stride: int) -> Iterator[int]:
        """Start afresh `count` times, each with other batches and other random draws."""
        if count == 1:  # no need for another copy of the model
            yield 0
            return
        with StartingPoint(self.trainer) as start:
            for repeat in range(count):
                start.rewind(
                    order=repeat, skip=repeat * stride * self.trainer.workload.accumulation
                )
                yield repeat

    def validation_batches(self, count: int) -> list[Any]:
        if self.trainer.workload.val is None:
            raise WorkloadError("This needs validation data. Add `val` to the workload.")
        return self.trainer.first_of_val(count)


class StartingPoint:
    """The trainer's state now, to come back to before each trial and at the end."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._snapshot = trainer.snapshot()
        self._position = trainer.stream.position

    def rewind(self, order: int = 0, skip: int = 0) -> None:
        self._snapshot.restore()
        self._reset_model()
        self._trainer.begin(self._position + skip, order)

    def __enter__(self) -> "StartingPoint":
        return self

    def __exit__(self, *_: object) -> None:
        self._snapshot.__exit__()
        self._trainer.begin(self._position)

    def _reset_model(self) -> None:
        """A model's `reset()` clears its hidden state. One that resets its weights is undone."""
        model = self._trainer.model
        reset = getattr(model, "reset", None)
        if not inspect.ismethod(reset) or not _needs_no_arguments(reset):
            return
        before = [digest(weight) for weight in itertools.islice(model.parameters(), 1)]
        reset()
        if before != [digest(weight) for weight in itertools.islice(model.parameters(), 1)]:
            self._snapshot.restore()


def _needs_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    return True
