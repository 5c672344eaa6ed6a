"""The time and the memory of a step, as functions of the batch size."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainprobe.measure.stepping import measure_steps
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.memory import HostPeak


@dataclass(frozen=True)
class Timing:
    """One step at `batch_size`, in seconds and bytes."""

    batch_size: int
    compute: float
    loading: float
    #: Compute and loading together. They overlap if the loader has workers.
    seconds: float
    peak_memory: int
    #: The peak over all ranks, plus the batches that their workers prefetch.
    host_memory: int


@dataclass(frozen=True)
class StepTime:
    """A step on B examples takes `overhead + per_example * B` seconds."""

    overhead: float
    per_example: float

    def at(self, batch_size: float) -> float:
        return self.overhead + self.per_example * batch_size


def fit_step_time(sizes: Sequence[int], seconds: Sequence[float]) -> StepTime | None:
    """Fit the line of smallest relative error with no negative term. It needs two sizes.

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


def time_steps(
    context: ProbeContext, batch_size: int, steps: int, longest: list[Any] | None
) -> Timing:
    accumulates = context.trainer.workload.accumulation > 1
    with context.resized(batch_size), HostPeak(context.processes) as host:
        pace = on_ranks(measure_steps)(context.trainer, steps, longest, accumulates=accumulates)
    peak = pace.peak_on_device or host.peak // len(context.processes)
    return Timing(batch_size, *pace[:3], peak, host.peak + pace.waiting_bytes)
