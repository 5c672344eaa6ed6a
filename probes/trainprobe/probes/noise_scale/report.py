"""What the noise-scale probe says: its values, findings and charts."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainprobe.probes.noise_scale.estimate import (
    FEWEST_BATCHES,
    Estimate,
    NoiseSums,
    examples_needed,
    steps_needed,
)
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.words import counted, number

# A noise scale above this share of the data says as much about the sample as about the task.
_SHARE_OF_DATA = 0.1
_LINES = {"noise_scale": "noise scale", "preconditioned": "as the optimizer sees it"}


@dataclass(frozen=True)
class Setting:
    unit: str
    #: One step of the workload, in that unit.
    own_size: float
    trained_steps: int
    lr: float
    summed: bool
    tolerance: float


@dataclass
class Measured:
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
        title="The noise scale along training",
        caption="Running averages from a few batches at each point. It rises as the loss falls.",
        x=Axis(title="step"),
        y=Axis(title=unit, log=True),
        traces=[Trace(series="trace", x="step", y=y, label=_LINES[y]) for y in names],
    )
    out.chart("trace", chart)
    parts = Chart(
        title="The noise and the signal",
        caption="The noise scale is their ratio. A gap is a signal too faint to measure.",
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


def record_look(out: Reporter, measured: Measured) -> Estimate:
    estimate = measured.plain.estimate()
    out.row("estimate", batches=measured.batches, **_cells(estimate))
    return estimate


def conclude(out: Reporter, setting: Setting, measured: Measured) -> None:
    estimate, unit = measured.plain.estimate(), setting.unit
    preconditioned = measured.preconditioned and measured.preconditioned.estimate()
    out.value("noise_scale", estimate.scale, unit)
    out.value("noise_scale_low", estimate.low, unit)
    out.value("noise_scale_high", estimate.high, unit)
    out.value("preconditioned_noise_scale", preconditioned.scale if preconditioned else None, unit)
    out.value("gradient_norm_squared", measured.plain.signal)
    out.value("gradient_variance", measured.plain.noise)
    scale, own = estimate.scale, setting.own_size
    out.value("steps_multiple", scale and steps_needed(own, scale), "x")
    out.value("examples_multiple", scale and examples_needed(own, scale), "x")
    out.value("batches", measured.batches)
    out.value("trained_steps", setting.trained_steps)
    _draw_layers(out, unit, measured.layers)
    _explain_sample(out, setting, measured, estimate)
    if estimate.scale is None:
        bound = f"at least {number(estimate.low)} {unit}" if estimate.low else "unknown"
        yours = f" Your batch of {number(own)} is mostly noise." if estimate.low > own else ""
        out.summary(f"Cannot tell the gradient from zero, so the noise scale is {bound}.{yours}")
        return
    _draw_trade_off(out, setting, estimate)
    when = "at the start, and it grows about tenfold in training"
    if setting.trained_steps:
        steps = counted(setting.trained_steps, "step")
        when = f"after {steps} at the peak rate {number(setting.lr)}, and it depends on both"
    out.finding(
        "note",
        "only_a_guide",
        f"This was measured {when}. It is a guide: in its own paper it lies from 20 times under "
        "to 8 times over the critical batch size. The batch-search probe measures "
        "that by training.",
    )
    out.summary(
        f"The noise scale is {number(estimate.scale)} {unit} "
        f"({number(estimate.low)} to {number(estimate.high)}): a gradient from that many is half "
        f"noise. {_meaning(own, estimate.scale)}"
    )


def _meaning(own: float, scale: float) -> str:
    """What the nearest step towards the noise scale would trade."""
    other, change = (2 * own, "twice") if own <= scale else (own / 2, "half")
    steps = steps_needed(other, scale) / steps_needed(own, scale)
    examples = steps * other / own
    trade = f"{1 - steps:.0%} fewer steps and {examples - 1:.0%} more examples"
    if own > scale:
        trade = f"{1 - examples:.0%} fewer examples and {steps - 1:.0%} more steps"
    side = "under" if own <= scale else "over"
    yours = f"Your batch of {number(own)} is {side} that"
    return f"{yours}; one {change} as large would take about {trade}."


def _explain_sample(out: Reporter, setting: Setting, measured: Measured, found: Estimate) -> None:
    sample = counted(measured.batches, "batch", "batches")
    remedy = "Raise `max_batches` or `batch_size`."
    if measured.used_all_data:
        remedy = "That is all of `train`, so only more data can tell more."
    if measured.batches < FEWEST_BATCHES:
        out.finding(
            "warning",
            "too_few_batches",
            f"`train` has {sample}, and an interval needs {FEWEST_BATCHES}. Lower `batch_size`.",
        )
    elif found.scale is None:
        out.finding(
            "warning",
            "lower_bound_only",
            f"The mean gradient of {sample} cannot be told from zero, as at a minimum or when the "
            f"labels carry no signal, so there is only a lower bound. {remedy}",
        )
    elif not found.is_within(setting.tolerance):
        out.finding(
            "note",
            "wide_interval",
            f"After {sample}, the interval is still wider than {setting.tolerance:.0%} each way. "
            + remedy,
        )
    if measured.used_all_data and found.low > _SHARE_OF_DATA * measured.plain.examples:
        out.finding(
            "note",
            "small_dataset",
            f"All of `train` is only {measured.plain.examples:,} {setting.unit}. The noise scale "
            "is that of fresh data like it; a batch of the whole set has no noise at all.",
        )
    if setting.summed:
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
        caption="A layer has no dot if its mean gradient cannot be told from zero.",
        x=Axis(title=f"noise scale ({unit})", log=True),
        y=Axis(title="layer"),
        traces=[Trace(series="layers", x="noise_scale", y="layer", style="points")],
    )
    out.chart("layers", chart)


def _draw_trade_off(out: Reporter, setting: Setting, estimate: Estimate) -> None:
    if not (scale := estimate.scale):
        return
    ends = min(scale / 30, setting.own_size), max(scale * 30, setting.own_size)
    sizes = np.geomspace(*ends, 50).tolist()
    examples = [examples_needed(size, scale) for size in sizes]
    steps = [steps_needed(size, scale) for size in sizes]
    out.rows("trade_off", batch_size=sizes, examples=examples, steps=steps)
    chart = Chart(
        title="Steps against examples",
        caption="What each size needs to reach the same loss. A batch as large as the noise scale "
        "needs twice the fewest steps, and twice the fewest examples.",
        x=Axis(title=f"batch size ({setting.unit})", log=True),
        y=Axis(title="times the fewest", log=True),
        traces=[
            Trace(series="trade_off", x="batch_size", y=name, label=name)
            for name in ("steps", "examples")
        ],
        markers=[
            Marker(label=f"noise scale {number(scale)}", x=scale, role="answer"),
            Marker(label="", x=max(estimate.low, ends[0]), until=estimate.high, role="answer"),
            Marker(label=f"yours {number(setting.own_size)}", x=setting.own_size),
        ],
        leads=True,
    )
    out.chart("trade_off", chart)
