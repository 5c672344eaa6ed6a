"""Timing real optimizer steps at one batch size, on the longest inputs seen."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import count_bytes
from trainprobe.engine.randomness import derive, seeded
from trainprobe.engine.trainer import Trainer
from trainprobe.measure.memory import PeakMemory, synchronize
from trainprobe.trials.context import ProbeContext

# The workload's own rate may diverge, and at exactly 0 some optimizers skip their work.
_SHARE_OF_RATE = 1e-6


@dataclass(frozen=True)
class Timing:
    """One step at `batch_size`, in seconds and bytes."""

    batch_size: int
    compute: float
    loading: float
    #: Both together. Worker processes load while the model computes.
    seconds: float
    peak_memory: int
    #: The process's peak, and the batches that its workers keep ready.
    host_memory: int


@dataclass(frozen=True)
class StepTime:
    """A step on B examples takes `overhead + per_example * B` seconds."""

    overhead: float
    per_example: float

    def at(self, batch_size: float) -> float:
        return self.overhead + self.per_example * batch_size


class TooFewExamples(Exception):
    """The data ended before the batch was full."""

    def __init__(self, count: int) -> None:
        self.count = count


def fit_step_time(sizes: Sequence[int], seconds: Sequence[float]) -> StepTime | None:
    """The line with the least relative error and no negative term. It needs two sizes.

    >>> line = fit_step_time([10, 20, 40], [3.0, 4.0, 6.0])
    >>> round(line.overhead, 6), round(line.per_example, 6)
    (2.0, 0.1)
    """
    if len(set(sizes)) < 2:
        return None
    slope, intercept = np.polyfit(sizes, seconds, 1, w=1 / np.array(seconds))
    if slope <= 0:
        return StepTime(statistics.median(seconds), 0.0)
    if intercept <= 0:
        return StepTime(0.0, float(np.median(np.divide(seconds, sizes))))
    return StepTime(float(intercept), float(slope))


def longest_rows(context: ProbeContext, batches: int, deadline: float) -> list[Any] | None:
    """The indices of the batch with the most bytes for each example, among the first `batches`.

    `None` if all are alike, or the loader cannot be asked for given rows.
    """
    source = context.trainer.stream.source
    if not loaders.is_indexed(source) or loaders.rows_per_pass(source) is None:
        return None
    with seeded(derive(context.trainer.seed, "longest")):
        indices = list(itertools.islice(source.batch_sampler or (), batches))
        indices = [rows for rows in indices if len(rows) == len(indices[0])]
        weights = []
        for batch in loaders.fetch(source, indices):
            weights.append(count_bytes(batch))
            if time.perf_counter() > deadline:
                break
    return indices[weights.index(max(weights))] if len(set(weights)) > 1 else None


def time_steps(
    context: ProbeContext, batch_size: int, steps: int, longest: list[Any] | None
) -> Timing:
    """Take one step, which creates the optimizer's state, and then time `steps` more."""
    trainer = context.trainer
    accumulates = trainer.workload.accumulation > 1
    with context.resized(batch_size), PeakMemory(trainer.device) as peak:
        source = trainer.stream.source
        batch, loading = _load(trainer, steps)
        if loaders.rows_per_pass(source) is None:
            if trainer.stream.length == 1 and trainer.examples(batch) < batch_size:
                raise TooFewExamples(trainer.examples(batch))
        elif longest and loaders.is_indexed(source):
            candidates = loaders.fetch(source, _covering(longest, batch_size))
            batch = max(itertools.chain([batch], candidates), key=count_bytes)
        batch = _first_step(trainer, batch)
        with trainer.changed(0, train=[batch]):
            compute = statistics.median([_time_step(trainer) for _ in range(steps)])
        if accumulates:  # later forward passes then run beside the gradients
            trainer.backward([batch, batch])
            trainer.zero_gradients()
    workers = loaders.workers_of(source)
    waiting = workers * (1 + (getattr(source, "prefetch_factor", None) or 0)) * count_bytes(batch)
    seconds = max(compute, loading) if workers else compute + loading
    return Timing(batch_size, compute, loading, seconds, peak.on_device, peak.on_host + waiting)


def _covering(rows: list[Any], size: int) -> list[list[Any]]:
    """Full batches that between them hold each of these rows."""
    endless = itertools.cycle(rows)
    return [list(itertools.islice(endless, size)) for _ in range(0, len(rows), size)]


def _load(trainer: Trainer, count: int) -> tuple[Any, float]:
    """The largest of a few batches, and the mean wait for one once the workers have started."""
    trainer.begin(0)
    workers = max(1, loaders.workers_of(trainer.stream.source))
    count = workers * math.ceil(count / workers)
    largest, waits = None, []
    for _ in range(workers + count):
        began = time.perf_counter()
        batch = trainer.next_batch()
        waits.append(time.perf_counter() - began)
        if largest is None or count_bytes(batch) > count_bytes(largest):
            largest = batch
    return largest, statistics.fmean(waits[workers:])


def _first_step(trainer: Trainer, batch: Any) -> Any:
    """Gives the batch that it was taken on: a later one, if this has nothing to learn from."""
    with trainer.changed(0, train=itertools.chain([batch], trainer.stream)):
        _time_step(trainer)
        used = trainer.stream.position - 1
        return next(trainer.stream.peek(1, used)) if used else batch


def _time_step(trainer: Trainer) -> float:
    synchronize(trainer.device)
    began = time.perf_counter()
    trainer.step(trainer.rates.own * _SHARE_OF_RATE)
    synchronize(trainer.device)
    return time.perf_counter() - began
