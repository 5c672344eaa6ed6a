"""The optimizer-stats probe's charts."""

from trainprobe.hook.layers.naming import NORM_CHARTS, heatmap_fields
from trainprobe.reporting.charts import Axis, Chart, Trace

_SIZE = "gradient size, as a power of ten"
_LAYER_CHARTS = NORM_CHARTS | {
    "signal_to_noise": (
        "Gradient signal-to-noise",
        "A dark layer's gradient is mostly noise, which a larger batch would reduce.",
    ),
    "distance": ("Distance from the start", "A layer that stays dark has hardly been trained."),
}
_MOMENT_CHARTS = {
    "moment_over_epsilon": (
        "Typical gradient over epsilon",
        "Adam divides a step by the typical gradient plus its epsilon, so below 1, epsilon "
        "is shrinking the steps.",
    ),
    "gradient_over_moment": (
        "New gradient over the typical one",
        "About 1 is usual. Far above, Adam's running estimate lags, and a loss spike may follow.",
    ),
}


def initial_charts(*, clips: bool, groups: int) -> dict[str, Chart]:
    norm = Trace(series="steps", x="step", y="gradient_norm", label="norm")
    share = Trace(series="steps", x="step", y="clipped_share", label="clipped", second_axis=True)
    charts = {
        "loss": _lines("Loss", Axis(title="loss"), Trace(series="steps", x="step", y="loss")),
        "gradient": _lines(
            "Total gradient norm, before clipping", Axis(title="norm", log=True), norm
        ),
    }
    if clips:
        charts["gradient"].traces.append(share)
        charts["gradient"].second_y = Axis(title="share of steps clipped so far")
    if groups > 1:
        ratios = Trace(series="groups", x="step", y="update_ratio", split="group")
        scale = Axis(title="ratio", log=True)
        charts["groups"] = _lines("Update-to-weight ratio by group", scale, ratios)
    charts |= {column: layer_heatmap(column, *words) for column, words in _LAYER_CHARTS.items()}
    charts["cosine"] = layer_heatmap(
        "cosine",
        "Cosine of successive gradients",
        "Near 1, steps could be larger. Below 0, they overshoot.",
        Axis(title="cosine", span=(-1, 1)),
    )
    return charts | {"histogram": histogram_chart("histogram", "all layers")}


def layer_heatmap(column: str, title: str, caption: str, colour: Axis | None = None) -> Chart:
    return Chart(**heatmap_fields(column, title, caption, colour))


def moment_charts() -> dict[str, Chart]:
    return {column: layer_heatmap(column, *words) for column, words in _MOMENT_CHARTS.items()}


def histogram_chart(series: str, subject: str) -> Chart:
    trace = Trace(series=series, x="step", y="log10_size", z="count")
    return _heatmap(f"Gradient histogram of {subject}", ("step", _SIZE, "weights"), trace)


def layer_histogram_chart() -> Chart:
    trace = Trace(series="layer_histogram", x="log10_size", y="layer", z="share")
    return _heatmap("Gradient histogram by layer", (_SIZE, "layer", "share of weights"), trace)


def channel_chart(series: str, layer: str) -> Chart:
    trace = Trace(series=series, x="step", y="channel", z="gradient_rms")
    return _heatmap(f"Gradient by channel of {layer}", ("step", "channel", "RMS"), trace)


def _lines(title: str, y: Axis, trace: Trace) -> Chart:
    return Chart(title=title, x=Axis(title="step"), y=y, traces=[trace])


def _heatmap(title: str, axes: tuple[str, str, str], trace: Trace) -> Chart:
    x, y, colour = axes
    return Chart(
        title=title,
        x=Axis(title=x),
        y=Axis(title=y),
        colour=Axis(title=colour, log=True),
        traces=[trace],
    )
