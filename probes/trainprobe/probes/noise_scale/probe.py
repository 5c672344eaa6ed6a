"""The gradient noise scale (McCandlish et al. 2018, "An empirical model of large-batch training").

It is tr(Sigma) / |G|^2: the batch size at which a gradient's noise is as large as its signal.
"""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from trainprobe.engine.data import loaders
from trainprobe.errors import WorkloadError
from trainprobe.measure.gradient_moments import GradientMoments, is_summed, preserving_state
from trainprobe.options.noise_scale import NoiseScale
from trainprobe.probes.noise_scale import report
from trainprobe.probes.noise_scale.estimate import MIN_BATCHES, NoiseSums, RunningScale
from trainprobe.remote import on_ranks
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

_TRACE_SHARE, _MAX_TRACE_STEPS = 0.15, 5000
_TRACE_POINTS, _TRACE_BATCHES = 40, 4
# The interval is checked each time the sample has grown by this factor, and sampling never stops
# before this many batches. Each check is a chance to stop on an interval that is narrow by luck.
_GROWTH_BETWEEN_CHECKS, _FIRST_STOP = 1.3, 32


def run(options: NoiseScale, context: ProbeContext) -> None:
    context.require_gradients("The noise scale")
    steps = options.trace_steps
    if steps is None and options.after_steps is None:
        context.note_assumed_length()
        steps = min(_MAX_TRACE_STEPS, math.ceil(_TRACE_SHARE * context.schedule.steps))
    work = partial(_trace_and_measure, options, context, steps or 0)
    key = [options, steps, context.schedule.first_steps((options.after_steps or 0) + (steps or 0))]
    context.cache.remember("a noise measurement", key, context.out, work)


def _trace_and_measure(
    options: NoiseScale, context: ProbeContext, steps: int, out: Reporter
) -> dict[str, Any]:
    trainer = context.trainer
    first = trainer.next_batch()
    summed = on_ranks(is_summed)(trainer, first)
    unit = "examples" if trainer.workload.count is None else "counted units"
    context.rewind()
    if steps:
        _trace(context, out, options.after_steps or 0, steps, summed, unit)
    report.draw_convergence(out, unit)
    with on_ranks(preserving_state)(trainer):
        measured = _measure(options, context, out, summed)
    conditions = report.Conditions(
        unit=unit,
        baseline_size=context.step_examples * context.example_count,
        trained_steps=(options.after_steps or 0) + steps,
        lr=trainer.rates.baseline,
        summed=summed,
        tolerance=options.tolerance,
    )
    report.conclude(out, conditions, measured)
    return asdict(measured.plain.estimate())


def _trace(
    context: ProbeContext, out: Reporter, done: int, steps: int, summed: bool, unit: str
) -> None:
    """Train for `steps`, and pause at intervals to sample a few batches with frozen weights."""
    trainer, running = context.trainer, (RunningScale(), RunningScale())
    lrs = [
        trainer.rates.baseline * share
        for share in context.schedule.first_steps(done + steps)[done:]
    ]
    pauses = set(np.linspace(0, steps, min(_TRACE_POINTS, math.ceil(steps / 5)) + 1, dtype=int)[1:])
    for step, loss in enumerate(map(trainer.step, lrs), start=1):
        if not math.isfinite(loss):
            raise WorkloadError(
                f"The loss became {loss} at step {done + step}, at a learning rate of "
                f"{number(lrs[step - 1])}. Lower `lr`, or set after_steps=0."
            )
        out.progress(step, steps, "Tracing the noise scale during training")
        if step in pauses:
            row = {"step": done + step, "loss": loss}
            for name, average, sums in zip(
                ("noise_scale", "preconditioned"), running, _sample(context, summed), strict=False
            ):
                row[name] = average.add(sums)
            row |= {
                "gradient_variance": running[0].noise,
                "gradient_norm_squared": running[0].signal,
            }
            out.row("trace", **row)
        if step == min(pauses):  # the optimizer's state now shows whether it preconditions
            report.draw_trace(out, unit, preconditioned="preconditioned" in row)


def _sample(context: ProbeContext, summed: bool) -> list[NoiseSums]:
    moments = on_ranks(GradientMoments)(context.trainer, summed=summed, precondition=True)
    variants = [NoiseSums() for _ in range(1 + moments.is_preconditioned)]
    with on_ranks(preserving_state)(context.trainer):
        for _ in range(_TRACE_BATCHES):
            count, products = moments.add(context.trainer.next_batch())
            for sums, total in zip(variants, np.sum(products, axis=0).tolist(), strict=False):
                sums.add(count, *total)
    return variants


def _measure(
    options: NoiseScale, context: ProbeContext, out: Reporter, summed: bool
) -> report.GradientSample:
    trainer, stream = context.trainer, context.trainer.stream
    if on_ranks(loaders.is_indexed)(stream.source) and stream.length:
        # Sample within one epoch. Two epochs share examples, whose gradients would look like
        # signal.
        left = -stream.position % stream.length
        trainer.begin(stream.position + left * (left < options.max_batches))
    moments = on_ranks(GradientMoments)(trainer, summed=summed, precondition=True)
    measured = report.GradientSample(
        preconditioned=NoiseSums() if moments.is_preconditioned else None,
        layers={layer: NoiseSums() for layer in moments.layers},
    )
    began, check_at = stream.position, MIN_BATCHES
    while measured.batches < options.max_batches:
        batch = trainer.next_batch()
        if stream.length and stream.position - began > stream.length:
            measured.used_all_data = True
            break
        count, products = moments.add(batch)
        measured.add(count, np.array(products))
        if not math.isfinite(measured.plain.noise + measured.plain.signal):
            raise WorkloadError(
                f"The gradient of batch {stream.position - 1} is not finite. Check the loss for a "
                "division by zero or a log of zero, or lower `lr`."
            )
        out.progress(measured.batches, options.max_batches, "Sampling gradients")
        if measured.batches >= check_at:
            estimate = report.record_estimate(out, measured)
            if check_at >= _FIRST_STOP and estimate.is_within(options.tolerance):
                return measured
            check_at = math.ceil(check_at * _GROWTH_BETWEEN_CHECKS)
    report.record_estimate(out, measured)
    return measured
