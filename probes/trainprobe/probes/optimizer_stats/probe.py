"""Train the real run's first steps, and chart what each layer's gradient and weights do."""

import math
import statistics
from collections import defaultdict
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import Tensor

from trainprobe.errors import OptionError, suggest
from trainprobe.options.optimizer_stats import OptimizerStats
from trainprobe.probes.optimizer_stats import charts as drawings
from trainprobe.probes.optimizer_stats.recorder import BINS, Recorder, by_group
from trainprobe.reporting.reporter import Reporter
from trainprobe.stats.layers import layer_names
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted, number, some_of

_MOST_CHOSEN = 16
_MOST_CHANNELS = 1024
_MANY_LAYERS = 60
_IDLE = {
    "frozen": ("frozen_layers", "Frozen"),
    "no gradient": ("layers_without_gradient", "Trainable, but reached by no gradient"),
    "zero gradient": ("layers_with_zero_gradient", "Reached by a gradient of exactly 0"),
}


def run(options: OptimizerStats, context: ProbeContext) -> None:
    trainer, out = context.trainer, context.out
    clip = trainer.workload.clip
    context.require_gradients("The optimizer-stats probe")
    names = layer_names(trainer.model, trainer.parameters)
    if len(names) > _MANY_LAYERS:  # a bias between every two matrices would stripe the heatmaps
        names = dict(sorted(names.items(), key=lambda item: item[0].dim() < 2))
    chosen = _chosen(options.channels, names)
    recorder = Recorder(trainer, list(names), chosen, options.decay)
    details = _Details(context, names)

    first = options.after_steps or 0
    shares = context.schedule.opening(first + options.steps)[first:]
    detailed = set(np.linspace(first + options.steps - 1, first, options.points).round())
    clipped, non_finite = 0, {}
    for done, share in enumerate(shares, start=1):
        step, rate = first + done - 1, trainer.rates.own * share
        recorder.detailed = step in detailed
        loss = trainer.step(rate, recorder)
        clipped += recorder.gradient_norm > (clip or math.inf)
        if recorder.non_finite:
            non_finite[step] = recorder.non_finite
        whole = {"gradient_norm": recorder.gradient_norm, "non_finite": recorder.non_finite}
        out.row("steps", step=step, lr=rate, loss=loss, clipped_share=clipped / done, **whole)
        if recorder.layers:
            details.add(step, recorder)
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


def _chosen(patterns: list[str], names: dict[Tensor, str]) -> list[Tensor]:
    chosen: dict[Tensor, None] = {}
    for pattern in patterns:
        forms = (pattern, f"{pattern}.weight")
        found = [p for p, name in names.items() if any(fnmatchcase(name, f) for f in forms)]
        if not found:
            hint = suggest(pattern, list(names.values()))
            raise OptionError(f"`channels` has {pattern!r}, which matches no layer. {hint}")
        chosen |= dict.fromkeys(found)
    if len(chosen) > _MOST_CHOSEN:
        raise OptionError(
            f"`channels` matches {len(chosen)} layers. Choose {_MOST_CHOSEN} at most."
        )
    return list(chosen)


class _Details:
    """Reports the steps that were measured in full, and sums them up at the end."""

    def __init__(self, context: ProbeContext, names: dict[Tensor, str]) -> None:
        self._trainer, self._out, self._names = context.trainer, context.out, names
        self._states: dict[str, set[str]] = defaultdict(set)
        self._counts: dict[Tensor, Tensor] = {}
        self._ratios: list[float] = []
        self._charts = drawings.opening_charts(
            clips=context.trainer.workload.clip is not None,
            groups=len(context.trainer.rates.groups),
        )
        self._drawn: set[str] = set()

    def add(self, step: int, recorder: Recorder) -> None:
        out, rows = self._out, list(recorder.layers.values())
        columns = {column: [row[column] for row in rows] for column in rows[0]}
        out.rows("layers", step=[step] * len(rows), layer=list(self._names.values()), **columns)
        groups = by_group(self._trainer, recorder.layers)
        out.rows("groups", step=[step] * len(groups["group"]), **groups)
        total = sum(recorder.histograms.values(), torch.zeros(len(BINS)).long())
        _histogram_rows(out, "histogram", step, total)
        for layer, counts in recorder.histograms.items():
            self._counts[layer] = self._counts.get(layer, 0) + counts
        for layer, channels in recorder.channels.items():
            self._add_channels(step, self._names[layer], channels, recorder.histograms[layer])
        for name, state in zip(self._names.values(), columns["state"], strict=True):
            self._states[name].add(state)
        self._ratios = [ratio for ratio in columns["update_ratio"] if 0 < ratio < math.inf]
        if any(map(math.isfinite, columns["moment_over_epsilon"])):
            self._charts |= drawings.moment_charts()
        for name in (name for name in self._charts if name not in self._drawn):
            out.chart(name, self._charts[name])
            self._drawn.add(name)

    def conclude(self) -> None:
        out = self._out
        if counted_layers := [p for p in self._names if p in self._counts]:
            shares = [self._counts[p] / self._counts[p].sum().clamp(min=1) for p in counted_layers]
            out.rows(
                "layer_histogram",
                layer=[self._names[p] for p in counted_layers for _ in BINS],
                log10_size=BINS * len(shares),
                share=torch.cat(shares).tolist(),
            )
            out.chart("layer_histogram", drawings.layer_histogram_chart())
        for state, (code, words) in _IDLE.items():
            if idle := [name for name, states in self._states.items() if states == {state}]:
                out.finding("note", code, f"{words}, so blank in the charts: {some_of(idle)}.")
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
                f"The last step changed the median layer by {number(typical)} of its size "
                f"({span} over {counted(len(self._ratios), 'layer')})."
            )

    def _add_channels(
        self, step: int, name: str, columns: dict[str, list[float]], counts: Tensor
    ) -> None:
        count = len(columns["gradient_rms"])
        kept = slice(0, count, math.ceil(count / _MOST_CHANNELS))
        channels = list(range(count))[kept]
        columns = {column: cells[kept] for column, cells in columns.items()}
        self._out.rows(f"channels:{name}", step=[step] * len(channels), channel=channels, **columns)
        _histogram_rows(self._out, f"histogram:{name}", step, counts)
        self._charts[f"channels:{name}"] = drawings.channel_chart(f"channels:{name}", name)
        self._charts[f"histogram:{name}"] = drawings.histogram_chart(f"histogram:{name}", name)


def _histogram_rows(out: Reporter, series: str, step: int, counts: Tensor) -> None:
    out.rows(series, step=[step] * len(BINS), log10_size=BINS, count=counts.tolist())
