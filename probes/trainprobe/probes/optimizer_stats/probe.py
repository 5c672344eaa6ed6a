"""Train the real run's first steps, and chart what each layer's gradient and weights do."""

import math
import statistics
from collections import defaultdict
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from trainprobe.errors import OptionError, suggest
from trainprobe.measure.step_details import BINS, StepDetails, StepDetailsRecorder, named_layers
from trainprobe.options.optimizer_stats import OptimizerStats
from trainprobe.probes.diagnose.lr_rules import EXTREME_RATIO, LOW_RATIO
from trainprobe.probes.optimizer_stats import charts
from trainprobe.remote import on_ranks
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted, number, some_of

_NEAR_PEAK = 0.9
_MAX_CHOSEN = 16
_MAX_CHANNELS = 1024
_IDLE = {
    "frozen": ("frozen_layers", "These layers are frozen"),
    "no gradient": ("layers_without_gradient", "These layers are trainable but got no gradient"),
    "zero gradient": ("layers_with_zero_gradient", "These layers got a gradient of exactly 0"),
}


def run(options: OptimizerStats, context: ProbeContext) -> None:
    trainer, out = context.trainer, context.out
    clip = trainer.workload.clip
    context.require_unsharded_weights("The optimizer-stats probe")
    names = list(on_ranks(named_layers)(trainer).values())
    recorder = on_ranks(StepDetailsRecorder)(
        trainer, _matching_layers(options.channels, names), options.decay
    )
    details = _LayerReporter(context, names)

    first = options.after_steps or 0
    shares = context.schedule.first_steps(first + options.steps)[first:]
    detailed = set(np.linspace(first + options.steps - 1, first, options.points).round())
    clipped, non_finite = 0, {}
    for done, share in enumerate(shares, start=1):
        step, lr = first + done - 1, trainer.rates.baseline * share
        recorder.detailed = step in detailed
        loss = trainer.step(lr, recorder)
        clipped += recorder.gradient_norm > (clip or math.inf)
        if recorder.non_finite:
            non_finite[step] = recorder.non_finite
        totals = {"gradient_norm": recorder.gradient_norm, "non_finite": recorder.non_finite}
        out.row("steps", step=step, lr=lr, loss=loss, clipped_share=clipped / done, **totals)
        if found := recorder.details():
            details.add(step, share, found)
        out.progress(done, options.steps, "Training")

    out.value("clipped_share", clipped / options.steps, "share")
    out.value("non_finite_gradients", sum(non_finite.values()))
    if non_finite:
        step, count = next(iter(non_finite.items()))
        out.finding(
            "error",
            "non_finite_gradient",
            f"The gradient held NaN or infinity in {counted(len(non_finite), 'step')}, starting "
            f"with {counted(count, 'value')} at step {step}. The diagnose probe finds the cause.",
        )
    details.conclude()
    context.note_assumed_length()


def _matching_layers(patterns: list[str], names: list[str]) -> list[str]:
    chosen: dict[str, None] = {}
    for pattern in patterns:
        forms = (pattern, f"{pattern}.weight")
        found = [name for name in names if any(fnmatchcase(name, f) for f in forms)]
        if not found:
            hint = suggest(pattern, names)
            raise OptionError(f"`channels` has {pattern!r}, which matches no layer. {hint}")
        chosen |= dict.fromkeys(found)
    if len(chosen) > _MAX_CHOSEN:
        raise OptionError(f"`channels` matches {len(chosen)} layers. Choose {_MAX_CHOSEN} at most.")
    return list(chosen)


class _LayerReporter:
    """Reports the steps at which every layer was measured, and summarises them at the end."""

    def __init__(self, context: ProbeContext, names: list[str]) -> None:
        self._out, self._names = context.out, names
        self._states: dict[str, set[str]] = defaultdict(set)
        self._counts: dict[str, NDArray[np.int64]] = {}
        self._ratios: list[float] = []
        #: The latest measured step near the peak learning rate: its fraction of the peak, and its
        #: update ratio.
        self._nearest_peak = 0.0, 0.0
        self._charts = charts.initial_charts(
            clips=context.trainer.workload.clip is not None,
            groups=len(context.trainer.rates.groups),
        )
        self._drawn: set[str] = set()

    def add(self, step: int, share: float, details: StepDetails) -> None:
        out, rows = self._out, list(details.layers.values())
        columns = {column: [row[column] for row in rows] for column in rows[0]}
        out.rows("layers", step=[step] * len(rows), layer=self._names, **columns)
        out.rows("groups", step=[step] * len(details.groups["group"]), **details.groups)
        total = np.sum([[0] * len(BINS), *details.histograms.values()], axis=0)
        _histogram_rows(out, "histogram", step, total.tolist())
        for layer, counts in details.histograms.items():
            self._counts[layer] = np.add(self._counts.get(layer, 0), counts)
        for layer, channels in details.channels.items():
            self._add_channels(step, layer, channels, details.histograms[layer])
        for name, state in zip(self._names, columns["state"], strict=True):
            self._states[name].add(state)
        self._ratios = [ratio for ratio in columns["update_ratio"] if 0 < ratio < math.inf]
        if self._ratios and min(share, _NEAR_PEAK) >= min(self._nearest_peak[0], _NEAR_PEAK):
            self._nearest_peak = share, statistics.median(self._ratios)
        if any(map(math.isfinite, columns["moment_over_epsilon"])):
            self._charts |= charts.moment_charts()
        for name in (name for name in self._charts if name not in self._drawn):
            out.chart(name, self._charts[name])
            self._drawn.add(name)

    def conclude(self) -> None:
        out = self._out
        if counted_layers := [p for p in self._names if p in self._counts]:
            shares = [self._counts[p] / max(1, self._counts[p].sum()) for p in counted_layers]
            out.rows(
                "layer_histogram",
                layer=[p for p in counted_layers for _ in BINS],
                log10_size=BINS * len(shares),
                share=np.concatenate(shares).tolist(),
            )
            out.chart("layer_histogram", charts.layer_histogram_chart())
        for state, (code, words) in _IDLE.items():
            if idle := [name for name, states in self._states.items() if states == {state}]:
                out.finding(
                    "note", code, f"{words}, so they are blank in the charts: {some_of(idle)}."
                )
        typical = statistics.median(self._ratios) if self._ratios else None
        out.value("update_ratio", typical)
        if typical is None:
            out.finding(
                "warning",
                "no_update",
                "The last step moved no layer by a finite amount. Run the diagnose probe.",
            )
            out.summary("Cannot tell how far a step moves the weights.")
        else:
            span = f"{number(min(self._ratios))} to {number(max(self._ratios))}"
            out.summary(
                f"The last step changed the median layer by {number(typical)} of its norm "
                f"({span} over {counted(len(self._ratios), 'layer')}). "
                + _assess_ratio(*self._nearest_peak)
            )

    def _add_channels(
        self, step: int, name: str, columns: dict[str, list[float]], counts: list[int]
    ) -> None:
        count = len(columns["gradient_rms"])
        kept = slice(0, count, math.ceil(count / _MAX_CHANNELS))
        channels = list(range(count))[kept]
        columns = {column: cells[kept] for column, cells in columns.items()}
        self._out.rows(f"channels:{name}", step=[step] * len(channels), channel=channels, **columns)
        _histogram_rows(self._out, f"histogram:{name}", step, counts)
        self._charts[f"channels:{name}"] = charts.channel_chart(f"channels:{name}", name)
        self._charts[f"histogram:{name}"] = charts.histogram_chart(f"histogram:{name}", name)


def _assess_ratio(share: float, ratio: float) -> str:
    """Compare an update ratio with the usual range.

    A warm-up or a decay makes every step small, so the ratio is first scaled to the peak learning
    rate.

    >>> _assess_ratio(0.01, 1e-5)
    'At the peak learning rate it would be about 1e-3, which is in the usual range, 1e-4 to 0.03.'
    """
    at_peak, usual = (
        ratio / (share or 1),
        f"the usual range, {number(LOW_RATIO)} to {EXTREME_RATIO}",
    )
    verb = "is" if share >= _NEAR_PEAK else "would be"
    start = f"At the peak learning rate it {verb} about {number(at_peak)}, which is"
    if at_peak > EXTREME_RATIO:
        return f"{start} above {usual}. The learning rate may be too high: try lr-search."
    if at_peak < LOW_RATIO:
        return (
            f"{start} below {usual}. Unless this is a fine-tune, the learning rate may be too "
            "low: try lr-search."
        )
    return f"{start} in {usual}."


def _histogram_rows(out: Reporter, series: str, step: int, counts: list[int]) -> None:
    out.rows(series, step=[step] * len(BINS), log10_size=BINS, count=counts)
