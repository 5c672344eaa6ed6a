"""Find the largest batch size that runs: double it until something fails, then bisect."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from trainprobe.engine.data.counting import WrongBatchSize
from trainprobe.errors import WorkloadError
from trainprobe.failure import explain
from trainprobe.measure.stepping import TooFewExamples, device_capacity, longest_rows, release
from trainprobe.remote import on_ranks
from trainprobe.trials import memory
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.timing import Timing, time_steps
from trainprobe.words import size as in_bytes

Limit = Literal["memory", "dataset", "cap", "time", "error"]

_RESOLUTION = 0.03
# The rest is left for the estimate's error, and for other processes.
_SHARE_OF_FREE_MEMORY = 0.7
_SHARE_OF_TIME_FOR_SCAN = 0.25


class Stop(NamedTuple):
    """Why `size` did not run."""

    limit: Limit
    size: int
    reason: str = ""


@dataclass
class FitSearch:
    """Tries batch sizes, then restores the starting point. `on_timing` gets each that runs."""

    context: ProbeContext
    on_timing: Callable[[Timing], None]
    steps: int
    max_seconds: float
    margin: float = 0.1
    scan_batches: int = 50
    ran: dict[int, Timing] = field(default_factory=dict, init=False)

    @property
    def timings(self) -> list[Timing]:
        return [self.ran[size] for size in sorted(self.ran)]

    def largest(self, cap: int) -> tuple[int, Stop]:
        """Return the largest usable size up to `cap`, and why no larger one is."""
        self._deadline, trainer = time.perf_counter() + self.max_seconds, self.context.trainer
        seconds = _SHARE_OF_TIME_FOR_SCAN * self.max_seconds
        self._longest = on_ranks(longest_rows)(trainer, self.scan_batches, seconds)
        self._attempts, self._seconds_per_example = 0, 0.0
        self.context.rewind()
        self._idle_host_memory = memory.host_in_use(self.context.processes)
        rows = trainer.rows_per_pass
        ceiling = Stop("dataset", rows + 1) if rows and rows <= cap else Stop("cap", cap + 1)
        stop = self._halve(self._round_to_ranks(min(self.context.batch_size, ceiling.size - 1)))
        stop = stop or self._double(ceiling)
        if stop.limit in ("memory", "error"):
            stop = self._bisect(stop)
        largest = self._keep_margin() if stop.limit == "memory" else max(self.ran)
        self.context.rewind()
        return largest, stop

    def _halve(self, size: int) -> Stop | None:
        """Halve the size until it runs. Return the last failure, if there was one."""
        stop = None
        while failure := self._try(size):
            if size == self.context.replicas:
                raise WorkloadError(
                    f"Not even one example fits in memory ({failure.reason}). Use a smaller model "
                    "or shorter inputs, lower `precision`, or checkpoint the activations."
                )
            stop, size = failure, self._round_to_ranks(size // 2)
        return stop

    def _round_to_ranks(self, size: int) -> int:
        """Round a size down, so that it divides evenly among the ranks."""
        return max(self.context.replicas, size - size % self.context.replicas)

    def _double(self, ceiling: Stop) -> Stop:
        while (size := self._round_to_ranks(min(2 * max(self.ran), ceiling.size - 1))) > max(
            self.ran
        ):
            if self._would_miss_deadline(size):
                return Stop("time", size)
            if stop := self._try(size):
                if stop.limit != "dataset":
                    return stop
                ceiling = stop
        return ceiling

    def _bisect(self, stop: Stop) -> Stop:
        while stop.size - (good := max(self.ran)) > max(1, _RESOLUTION * good):
            if (
                self._would_miss_deadline(size := self._round_to_ranks((good + stop.size) // 2))
                or size == good
            ):
                break
            stop = self._try(size) or stop
        return stop

    def _keep_margin(self) -> int:
        """Return a size that ran, with room for fragmentation and for longer inputs."""
        size = self._round_to_ranks(int(max(self.ran) * (1 - self.margin)))
        if size not in self.ran:
            self._halve(size)
        return max(ran for ran in self.ran if ran <= size)

    def _would_miss_deadline(self, size: int) -> bool:
        return time.perf_counter() + size * self._seconds_per_example > self._deadline

    def _try(self, size: int) -> Stop | None:
        self._attempts += 1
        self.context.out.progress(self._attempts, self._attempts + 1, f"Trying batches of {size:,}")
        if stop := self._would_swap(size) or self._would_exhaust_gpus(size):
            return stop
        began = time.perf_counter()
        outcome = self._measure(size)
        if isinstance(outcome, Stop):
            # A failed step may have left the optimizer's state half updated.
            self.context.rewind()
            on_ranks(release)(self.context.trainer.device)
            return outcome
        self._seconds_per_example = (time.perf_counter() - began) / size
        self.ran[size] = outcome
        self.on_timing(outcome)
        return None

    def _measure(self, size: int) -> Timing | Stop:
        try:
            return time_steps(self.context, size, self.steps, self._longest)
        except TooFewExamples as error:
            return Stop("dataset", error.count + 1)
        except Exception as error:
            if memory.is_out_of_memory(error):
                return Stop("memory", size, explain(error).cause)
            if not self.ran:  # the workload is broken, whatever its size
                raise
            if isinstance(error, WorkloadError) and "gave no batches" in str(error):
                return Stop("dataset", max(self.ran) + 1)
            if isinstance(error, WorkloadError) and not isinstance(error, WrongBatchSize):
                raise
            return Stop("error", size, explain(error).cause)

    def _would_exhaust_gpus(self, size: int) -> Stop | None:
        """Predict running out of GPU memory, since one rank that does so hangs the others."""
        if len(self.context.processes) == 1 or not self.ran:
            return None
        last, capacity = self.timings[-1], on_ranks(device_capacity)(self.context.trainer.device)
        needed = last.peak_memory * size / last.batch_size
        if size <= last.batch_size or not capacity or needed <= _SHARE_OF_FREE_MEMORY * capacity:
            return None
        return Stop("memory", size, f"it could take {in_bytes(needed)} on each GPU")

    def _would_swap(self, size: int) -> Stop | None:
        """Predict running out of host memory, which raises no error: the host swaps or kills."""
        if not self.ran or size <= max(self.ran):
            return None
        *smaller, last = self.timings
        growth = max(0, last.host_memory - self._idle_host_memory) / last.batch_size
        for earlier in smaller:  # what the first step allocated once does not grow with the batch
            if 2 * earlier.batch_size <= last.batch_size:
                added = max(0, last.host_memory - earlier.host_memory)
                growth = added / (last.batch_size - earlier.batch_size)
        needed = last.host_memory + growth * (size - last.batch_size)
        needed -= memory.host_in_use(self.context.processes)
        if needed <= _SHARE_OF_FREE_MEMORY * (free := memory.host_free()):
            return None
        reason = f"it would take about {in_bytes(needed)} of the host's free {in_bytes(free)}"
        return Stop("memory", size, reason)
