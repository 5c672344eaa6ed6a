"""Find the largest batch size that runs, and report the time and memory of each size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trainprobe.options.batch_fit import BatchFit
from trainprobe.probes.batch_fit.search import FitSearch, Limit, Stop
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.timing import StepTime, Timing, fit_step_time
from trainprobe.words import number

# The saturation size is the smallest that reaches this fraction of the best speed.
_SATURATION = 0.9
_LIMIT_PHRASES: dict[Limit, str] = {
    "memory": "fit in memory, with a margin",
    "dataset": "fit, which is the whole dataset",
    "cap": "fit, and larger ones were not tried",
    "time": "fit, and there was no time to try larger ones",
    "error": "fit, and larger ones raise an error",
}
_FAILURE_LABELS = {"memory": "out of memory", "error": "fails"}


@dataclass(frozen=True)
class Fit:
    max_batch_size: int
    limit: Limit
    #: Every size that ran, the smallest first.
    timings: list[Timing]

    @property
    def step_time(self) -> StepTime | None:
        """A line fitted to the timings, or `None` if only one size ran."""
        sizes = [timing.batch_size for timing in self.timings]
        return fit_step_time(sizes, [timing.seconds for timing in self.timings])

    @property
    def peak_memory(self) -> int:
        """In bytes, at `max_batch_size`."""
        return next(t.peak_memory for t in self.timings if t.batch_size == self.max_batch_size)


def run(options: BatchFit, context: ProbeContext) -> Fit:
    out = context.out
    _draw(out, "tried")
    search = FitSearch(
        context,
        partial(_record, out, "tried"),
        options.steps,
        options.max_seconds,
        options.margin,
        options.scan_batches,
    )
    largest, stop = search.largest(options.cap)
    fit = Fit(largest, stop.limit, search.timings)
    for timing in fit.timings:  # bisection tries them out of order
        _record(out, "sizes", timing)
    _report(options, context, fit, stop)
    return fit


def _record(out: Reporter, series: str, timing: Timing) -> None:
    out.row(
        series,
        batch_size=timing.batch_size,
        examples_per_second=timing.batch_size / timing.seconds,
        compute_seconds=timing.compute,
        loading_seconds=timing.loading,
        peak_memory=timing.peak_memory,
    )


def _report(options: BatchFit, context: ProbeContext, fit: Fit, stop: Stop) -> None:
    out, step_time = context.out, fit.step_time
    usable = [timing for timing in fit.timings if timing.batch_size <= fit.max_batch_size]
    speeds = {timing.batch_size: timing.batch_size / timing.seconds for timing in usable}
    saturated = min(size for size in speeds if speeds[size] >= _SATURATION * max(speeds.values()))
    out.value("max_batch_size", fit.max_batch_size, "examples")
    out.value("limit", fit.limit)
    out.value("peak_memory", fit.peak_memory, "bytes")
    out.value("saturation_batch_size", saturated, "examples")
    out.value("examples_per_second", max(speeds.values()), "examples a second")
    out.value("step_overhead", step_time.overhead if step_time else None, "seconds")
    out.value("example_time", step_time.per_example if step_time else None, "seconds")
    _explain_limit(options, context, fit, stop)
    _check_loader(out, min(usable, key=lambda timing: abs(timing.batch_size - context.batch_size)))
    markers = [
        Marker(label=f"largest {fit.max_batch_size:,}", x=fit.max_batch_size, role="answer"),
        Marker(label=f"yours {context.batch_size:,}", x=context.batch_size),
    ]
    if fit.limit in _FAILURE_LABELS:
        markers.append(Marker(label=_FAILURE_LABELS[fit.limit], x=stop.size, role="danger"))
    _draw(out, "sizes", markers)
    speed = f"Batches of {saturated:,} already reach 90% of the best speed."
    speed = speed if saturated < fit.max_batch_size else "The largest size was the fastest."
    out.summary(
        f"Batches of up to {fit.max_batch_size:,} examples {_LIMIT_PHRASES[fit.limit]}. {speed}"
    )


def _explain_limit(options: BatchFit, context: ProbeContext, fit: Fit, stop: Stop) -> None:
    out, largest = context.out, fit.max_batch_size
    if stop.limit == "error":
        out.finding(
            "warning",
            "batch_error",
            f"A batch of {stop.size:,} failed with an error that is not about memory: "
            f"{stop.reason}. Use at most {largest:,}, or fix that error.",
        )
    elif stop.limit == "time":
        out.finding(
            "note",
            "out_of_time",
            f"Trying batches of {stop.size:,} would have taken the search past "
            f"{number(options.max_seconds)} seconds. Raise `max_seconds` to go on.",
        )
    elif stop.limit == "memory" and largest < context.batch_size:
        out.finding(
            "warning",
            "batch_too_large",
            f"Your batch size of {context.batch_size:,} leaves no memory to spare: a batch of "
            f"{stop.size:,} does not fit ({stop.reason}). Use at most {largest:,}, and make up "
            "the rest with `accumulation`.",
        )
    elif stop.limit == "memory":
        out.finding(
            "note",
            "memory_limit",
            f"A batch of {stop.size:,} does not fit ({stop.reason}). The largest batch size is "
            "rarely the best one. To find the best, use the batch-search probe.",
        )


def _check_loader(out: Reporter, timing: Timing) -> None:
    if timing.loading > timing.compute:
        out.finding(
            "warning",
            "loader_bottleneck",
            f"A batch of {timing.batch_size:,} takes {number(1000 * timing.loading)} ms to load "
            f"and {number(1000 * timing.compute)} ms to train on. Raise the loader's "
            "`num_workers`, or do its preprocessing ahead of time.",
        )


def _draw(out: Reporter, series: str, markers: Sequence[Marker] = ()) -> None:
    def trace(y: str, label: str, second_axis: bool = False) -> Trace:
        return Trace(
            series=series, x="batch_size", y=y, label=label, style="points", second_axis=second_axis
        )

    sizes = Axis(title="batch size", log=True)
    speed = Chart(
        title="Speed and memory against batch size",
        caption="Past the size at which speed levels off, a larger batch only takes more memory.",
        x=sizes,
        y=Axis(title="examples per second"),
        second_y=Axis(title="peak memory", unit="bytes"),
        traces=[trace("examples_per_second", "speed"), trace("peak_memory", "memory", True)],
        markers=list(markers),
    )
    parts = Chart(
        title="Data loading and compute time",
        caption="Where loading is the higher line, the model waits for its data.",
        x=sizes,
        y=Axis(title="seconds per step", log=True),
        traces=[trace("compute_seconds", "compute"), trace("loading_seconds", "loading")],
    )
    out.chart("speed", speed)
    out.chart("step_time", parts)
