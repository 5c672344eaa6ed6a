"""Report the noise-scale probe's values, findings and charts."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainprobe.probes.noise_scale.estimate import (
    MIN_BATCHES,
    Estimate,
    NoiseSums,
    examples_needed,
    steps_needed,
)
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.words import counted, number

# A noise scale above this fraction of the dataset says as much about the dataset as about the task.
_SHARE_OF_DATA = 0.1
_LINES = {"noise_scale": "noise scale", "preconditioned": "preconditioned"}


@dataclass(frozen=True)
class Conditions:
    unit: str
    #: The baseline's batch size, in that unit.
    baseline_size: float
    trained_steps: int
    lr: float
    summed: bool
    tolerance: float


@dataclass
class GradientSample:
    preconditioned: NoiseSums | None
    layers: dict[str, NoiseSums]
    plain: NoiseSums = field(default_factory=NoiseSums)
    batches: int = 0
    used_all_data: bool = False

    def add(self, count: int, products: NDArray[np.float64]) -> None:
        self.batches += 1
        plain, preconditioned = products.sum(axis=0).tolist()
        self.plain.add(count, *plain)
        if self.preconditioned:
            self.preconditioned.add(count, *preconditioned)
        for sums, row in zip(self.layers.values(), products[:, 0].tolist(), strict=True):
            sums.add(count, *row)


def draw_trace(out: Reporter, unit: str, *, preconditioned: bool = False) -> None:
    names = ["noise_scale", *["preconditioned"] * preconditioned]
    chart = Chart(
        title="The noise scale during training",
        caption="Running averages from a few batches at each point. It rises as the loss falls.",
        x=Axis(title="step"),
        y=Axis(title=unit, log=True),
        traces=[Trace(series="trace", x="step", y=y, label=_LINES[y]) for y in names],
    )
    out.chart("trace", chart)
    parts = Chart(
        title="The noise and the signal",
        caption="The noise scale is their ratio. At a gap, the signal was too small to measure.",
        x=Axis(title="step"),
        y=Axis(title="squared gradient", log=True),
        traces=[
            Trace(series="trace", x="step", y="gradient_variance", label="noise, tr(Σ)"),
            Trace(series="trace", x="step", y="gradient_norm_squared", label="signal, |G|²"),
        ],
    )
    out.chart("parts", parts)


def draw_convergence(out: Reporter, unit: str) -> None:
    chart = Chart(
        title="The estimate as batches are added",
        caption="The faint lines are its 95% interval. At a cross, it had no upper end yet.",
        x=Axis(title="batches", log=True),
        y=Axis(title=unit, log=True),
        traces=[
            Trace(series="estimate", x="batches", y="low", label="low", style="faint"),
            Trace(series="estimate", x="batches", y="high", label="high", style="faint"),
            Trace(series="estimate", x="batches", y="noise_scale", label="noise scale"),
        ],
    )
    out.chart("estimate", chart)


def record_estimate(out: Reporter, measured: GradientSample) -> Estimate:
    estimate = measured.plain.estimate()
    out.row("estimate", batches=measured.batches, **_cells(estimate))
    return estimate


def conclude(out: Reporter, conditions: Conditions, measured: GradientSample) -> None:
    estimate, unit = measured.plain.estimate(), conditions.unit
    preconditioned = measured.preconditioned and measured.preconditioned.estimate()
    out.value("noise_scale", estimate.scale, unit)
    out.value("noise_scale_low", estimate.low, unit)
    out.value("noise_scale_high", estimate.high, unit)
    out.value("preconditioned_noise_scale", preconditioned.scale if preconditioned else None, unit)
    out.value("gradient_norm_squared", measured.plain.signal)
    out.value("gradient_variance", measured.plain.noise)
    scale, batch_size = estimate.scale, conditions.baseline_size
    out.value("steps_multiple", scale and steps_needed(batch_size, scale), "x")
    out.value("examples_multiple", scale and examples_needed(batch_size, scale), "x")
    out.value("batches", measured.batches)
    out.value("trained_steps", conditions.trained_steps)
    _draw_layers(out, unit, measured.layers)
    _explain_sample(out, conditions, measured, estimate)
    if estimate.scale is None:
        bound = f"at least {number(estimate.low)} {unit}" if estimate.low else "unknown"
        yours = (
            f" Your batch of {number(batch_size)} is mostly noise."
            if estimate.low > batch_size
            else ""
        )
        out.summary(
            f"Cannot tell the mean gradient from zero, so the noise scale is {bound}.{yours}"
        )
        return
    _draw_trade_off(out, conditions, estimate)
    when = "before any training, and it typically grows about tenfold during training"
    if conditions.trained_steps:
        steps = counted(conditions.trained_steps, "step")
        when = (
            f"after {steps} at a peak learning rate of {number(conditions.lr)}, and it depends on "
            "both"
        )
    out.finding(
        "note",
        "only_a_guide",
        f"The noise scale was measured {when}. It is only a guide: in the original paper, it "
        "ranges from 20 times below the critical batch size to 8 times above. The batch-search "
        "probe measures the critical batch size by training.",
    )
    out.summary(
        f"The noise scale is {number(estimate.scale)} {unit} ({number(estimate.low)} to "
        f"{number(estimate.high)}): the gradient of a batch that large is half noise. "
        f"{_describe_trade_off(batch_size, estimate.scale)}"
    )


def _describe_trade_off(batch_size: float, scale: float) -> str:
    """Describe the effect of doubling or halving the batch size towards the noise scale."""
    other, change = (
        (2 * batch_size, "Doubling") if batch_size <= scale else (batch_size / 2, "Halving")
    )
    steps = steps_needed(other, scale) / steps_needed(batch_size, scale)
    examples = steps * other / batch_size
    trade = f"{1 - steps:.0%} fewer steps and {examples - 1:.0%} more examples"
    if batch_size > scale:
        trade = f"{1 - examples:.0%} fewer examples and {steps - 1:.0%} more steps"
    side = "below" if batch_size <= scale else "above"
    yours = f"Your batch size of {number(batch_size)} is {side} that"
    return f"{yours}. {change} it would take about {trade}."


def _explain_sample(
    out: Reporter, conditions: Conditions, measured: GradientSample, found: Estimate
) -> None:
    sample = counted(measured.batches, "batch", "batches")
    remedy = "Raise `max_batches` or `batch_size`."
    if measured.used_all_data:
        remedy = "That is all of `train`, so only more data would help."
    if measured.batches < MIN_BATCHES:
        out.finding(
            "warning",
            "too_few_batches",
            f"`train` has {sample}, and an interval needs {MIN_BATCHES}. Lower `batch_size`.",
        )
    elif found.scale is None:
        out.finding(
            "warning",
            "lower_bound_only",
            f"The mean gradient of {sample} is indistinguishable from zero, so there is only a "
            f"lower bound. That happens at a minimum, or when the labels carry no signal. {remedy}",
        )
    elif not found.is_within(conditions.tolerance):
        out.finding(
            "note",
            "wide_interval",
            f"After {sample}, the interval is still wider than {conditions.tolerance:.0%} each "
            f"way. {remedy}",
        )
    if measured.used_all_data and found.low > _SHARE_OF_DATA * measured.plain.examples:
        out.finding(
            "note",
            "small_dataset",
            f"All of `train` is only {measured.plain.examples:,} {conditions.unit}. The noise "
            "scale describes fresh data like it. A batch of the whole dataset would have no noise "
            "at all.",
        )
    if conditions.summed:
        out.finding(
            "note",
            "summed_loss",
            "The loss is a sum over the batch, so each gradient was divided by its batch's count. "
            "With such a loss, a change of batch size also changes the size of SGD's steps.",
        )


def _cells(estimate: Estimate) -> dict[str, float]:
    scale = math.nan if estimate.scale is None else estimate.scale
    return {"noise_scale": scale, "low": estimate.low, "high": estimate.high}


def _draw_layers(out: Reporter, unit: str, layers: dict[str, NoiseSums]) -> None:
    for index, (layer, sums) in enumerate(layers.items()):
        out.row("layers", index=index, layer=layer, **_cells(sums.estimate()))
    chart = Chart(
        title="The noise scale by layer",
        caption="A layer has no point if its mean gradient is indistinguishable from zero.",
        x=Axis(title=f"noise scale ({unit})", log=True),
        y=Axis(title="layer"),
        traces=[Trace(series="layers", x="noise_scale", y="layer", style="points")],
    )
    out.chart("layers", chart)


def _draw_trade_off(out: Reporter, conditions: Conditions, estimate: Estimate) -> None:
    if not (scale := estimate.scale):
        return
    ends = min(scale / 30, conditions.baseline_size), max(scale * 30, conditions.baseline_size)
    sizes = np.geomspace(*ends, 50).tolist()
    examples = [examples_needed(size, scale) for size in sizes]
    steps = [steps_needed(size, scale) for size in sizes]
    out.rows("trade_off", batch_size=sizes, examples=examples, steps=steps)
    chart = Chart(
        title="Steps against examples",
        caption="What each batch size needs to reach the same loss. At the noise scale, it needs "
        "twice the minimum of both steps and examples.",
        x=Axis(title=f"batch size ({conditions.unit})", log=True),
        y=Axis(title="multiple of the minimum", log=True),
        traces=[
            Trace(series="trade_off", x="batch_size", y=name, label=name)
            for name in ("steps", "examples")
        ],
        markers=[
            Marker(label=f"noise scale {number(scale)}", x=scale, role="answer"),
            Marker(label="", x=max(estimate.low, ends[0]), until=estimate.high, role="answer"),
            Marker(label=f"yours {number(conditions.baseline_size)}", x=conditions.baseline_size),
        ],
        leads=True,
    )
    out.chart("trade_off", chart)
