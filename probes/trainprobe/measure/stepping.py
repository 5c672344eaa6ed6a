"""Measuring the time and the device memory of optimizer steps, on the longest inputs seen."""

import gc
import itertools
import math
import statistics
import time
from typing import Any, NamedTuple

import torch

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import count_bytes
from trainprobe.engine.randomness import derive, seeded
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer

# The baseline learning rate may diverge, and at exactly 0 some optimizers skip their work.
_LR_FACTOR = 1e-6


class StepMeasurement(NamedTuple):
    """The fields of a `Timing` that are measured in the trainer's process."""

    compute: float
    loading: float
    seconds: float
    #: `None` on a CPU.
    peak_on_device: int | None
    #: The size of the batches that the loader's workers prefetch.
    waiting_bytes: int


class TooFewExamples(Exception):
    """The data ended before the batch was full."""

    def __init__(self, count: int) -> None:
        self.count = count


def longest_rows(trainer: Trainer, batches: int, seconds: float) -> list[Any] | None:
    """Return the indices of the batch with the most bytes, among the first `batches` full ones.

    Returns `None` if all are alike, or if the loader cannot fetch rows by index.
    """
    source, deadline = trainer.stream.source, time.perf_counter() + seconds
    found = None
    if loaders.is_indexed(source) and loaders.rows_per_pass(source) is not None:
        with seeded(derive(trainer.seed, "longest")):
            indices = list(itertools.islice(source.batch_sampler or (), batches))
            indices = [rows for rows in indices if len(rows) == len(indices[0])]
            weights = []
            for batch in loaders.fetch(source, indices):
                weights.append(count_bytes(batch))
                if time.perf_counter() > deadline:
                    break
        found = indices[weights.index(max(weights))] if len(set(weights)) > 1 else None
    return RANKS.gather(found)[0]


def measure_steps(
    trainer: Trainer, steps: int, longest: list[Any] | None, *, accumulates: bool
) -> StepMeasurement:
    """Take one step, which creates the optimizer's state, and then time `steps` more."""
    device, source, size = trainer.device, trainer.stream.source, trainer.examples.size
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    batch, loading = _load(trainer, steps)
    if loaders.rows_per_pass(source) is None:
        if trainer.stream.length == 1 and trainer.examples(batch) < size:
            raise TooFewExamples(trainer.examples(batch) * RANKS.replicas)
    elif longest and loaders.is_indexed(source):
        candidates = loaders.fetch(source, _covering(longest, size))
        batch = max(itertools.chain([batch], candidates), key=count_bytes)
    batch = _first_step(trainer, batch)
    with trainer.changed(0, train=[batch]):
        compute = statistics.median([_time_step(trainer) for _ in range(steps)])
    if accumulates:  # later forward passes then share the memory with the gradients
        trainer.backward([batch, batch])
        trainer.zero_gradients()
    workers = loaders.workers_of(source)
    waiting = workers * (1 + (getattr(source, "prefetch_factor", None) or 0)) * count_bytes(batch)
    seconds = max(compute, loading) if workers else compute + loading
    return StepMeasurement(
        compute, loading, seconds, device_peak_memory(device), waiting * RANKS.count
    )


def device_peak_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return torch.mps.driver_allocated_memory() if device.type == "mps" else None


def device_capacity(device: torch.device) -> int | None:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def release(device: torch.device) -> None:
    """Free unused memory. Call it outside an `except` block, whose traceback holds tensors."""
    gc.collect()
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).empty_cache()


def _covering(rows: list[Any], size: int) -> list[list[Any]]:
    """Return full batches that together contain all of these rows."""
    endless = itertools.cycle(rows)
    return [list(itertools.islice(endless, size)) for _ in range(0, len(rows), size)]


def _load(trainer: Trainer, count: int) -> tuple[Any, float]:
    """Return the largest of a few batches, and the mean wait for one once workers have started."""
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
    """Take a step, and return its batch: a later one, if this one has nothing to learn from."""
    with trainer.changed(0, train=itertools.chain([batch], trainer.stream)):
        _time_step(trainer)
        used = trainer.stream.position - 1
        return next(trainer.stream.peek(1, used)) if used else batch


def _time_step(trainer: Trainer) -> float:
    _synchronize(trainer.device)
    began = time.perf_counter()
    trainer.step(trainer.rates.baseline * _LR_FACTOR)
    _synchronize(trainer.device)
    return time.perf_counter() - began


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()
