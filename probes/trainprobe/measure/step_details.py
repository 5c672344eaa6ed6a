"""The optimizer-stats probe's measurements of one step."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainprobe.engine.callback import StepCallback
from trainprobe.engine.trainer import Trainer
from trainprobe.hook.layers.naming import gradient_state, layer_names, ratio
from trainprobe.hook.tensors import WeightChange, dense, norms, to_host
from trainprobe.measure.second_moment import SecondMoments
from trainprobe.stats.accumulators import Accumulators
from trainprobe.stats.reductions import Average, MeanSquare

#: The centres of the histograms' bins, as powers of ten. The outer two are open-ended.
BINS = [half / 2 for half in range(-28, 9)]
_OF_GRADIENTS = (
    "gradient_norm",
    "signal_to_noise",
    "cosine",
    "moment_over_epsilon",
    "gradient_over_moment",
)
_MANY_LAYERS = 60


class StepDetails(NamedTuple):
    """One step's measurements. `groups` is keyed by column, and the others by layer name."""

    layers: dict[str, dict[str, Any]]
    groups: dict[str, list[Any]]
    channels: dict[str, dict[str, list[float]]]
    histograms: dict[str, list[int]]


def named_layers(trainer: Trainer) -> dict[Tensor, str]:
    names = layer_names(trainer.model, trainer.parameters)
    if len(names) > _MANY_LAYERS:  # a bias between every two matrices would stripe the heatmaps
        return dict(sorted(names.items(), key=lambda item: item[0].dim() < 2))
    return names


class StepDetailsRecorder(StepCallback):
    """Follows every step, and measures in full those for which `detailed` is set."""

    def __init__(self, trainer: Trainer, chosen: list[str], decay: float) -> None:
        self._names = named_layers(trainer)
        layers, by_name = list(self._names), {name: p for p, name in self._names.items()}
        self.detailed = False
        self.gradient_norm, self.non_finite = math.nan, 0
        self.layers: dict[Tensor, dict[str, Any]] = {}
        self.channels: dict[Tensor, dict[str, list[float]]] = {}
        self.histograms: dict[Tensor, Tensor] = {}
        self._trainer, self._all, self._chosen = trainer, layers, [by_name[n] for n in chosen]
        self._moments = SecondMoments(trainer.optimizers)
        self._optimized = set(trainer.parameters)
        moving = [p for p in layers if p.requires_grad and p in self._optimized]
        self._origin = {p: p.detach().clone() for p in moving}
        self._previous: dict[Tensor, Tensor] = {}
        self._change: WeightChange | None = None
        stats = {
            "mean": Average("gradient", "weight", decay=decay, debias=True),
            "square": MeanSquare("gradient", "layer", decay=decay, debias=True),
        }
        self._accumulators = Accumulators(stats, [{"params": layers}], {})

    def details(self) -> StepDetails | None:
        """Return the last step's measurements, or `None` if it was not `detailed`."""
        names = self._names
        if not self.layers:
            return None
        return StepDetails(
            layers={names[p]: row for p, row in self.layers.items()},
            groups=dict(_by_group(self._trainer, self.layers)),
            channels={names[p]: columns for p, columns in self.channels.items()},
            histograms={names[p]: counts.tolist() for p, counts in self.histograms.items()},
        )

    def before_forward(self, batch: Any) -> None:
        self.gradient_norm, self.non_finite = math.nan, 0
        self.layers, self.channels, self.histograms = {}, {}, {}
        for layer in self._all:
            if layer not in self._optimized:  # no optimizer clears these
                layer.grad = None

    @torch.no_grad()
    def after_backward(self) -> None:
        gradients = {p: dense(p.grad) for p in self._all if p.grad is not None}
        self._accumulators.observe("gradient", gradients.items())
        clipped = [gradient for p, gradient in gradients.items() if p in self._optimized]
        self.gradient_norm = math.hypot(*to_host(norms(clipped)))
        if not math.isfinite(self.gradient_norm):
            self.non_finite = sum(int((~g.isfinite()).sum()) for g in gradients.values())
        if self.detailed:
            self.layers = {p: self._describe(p, gradients.get(p)) for p in self._all}
            self.histograms = {p: _histogram(gradient) for p, gradient in gradients.items()}
            for layer in (p for p in self._chosen if p in gradients):
                self.channels[layer] = {
                    "gradient_rms": _by_channel(gradients[layer]),
                    "weight_rms": _by_channel(layer),
                }
            self._change = WeightChange(list(self._origin))
        self._previous = {p: gradient.clone() for p, gradient in gradients.items()}

    @torch.no_grad()
    def after_update(self) -> None:
        change, self._change = self._change, None
        if change is None:
            return
        updates = dict(zip(change.weights, change.finish(), strict=True))
        for layer, row in self.layers.items():
            moves = layer in updates
            row["update_norm"] = _norm(updates[layer]) if moves else 0.0
            row["update_ratio"] = ratio(row["update_norm"], row["weight_norm"])
            row["distance"] = _norm(layer - self._origin[layer]) if moves else 0.0
        for layer, columns in self.channels.items():
            columns["update_rms"] = _by_channel(updates.get(layer, torch.zeros_like(layer)))

    def _describe(self, layer: Tensor, gradient: Tensor | None) -> dict[str, Any]:
        row: dict[str, Any] = dict.fromkeys(_OF_GRADIENTS, math.nan)
        row |= {"weight_norm": _norm(layer), "zeros": 0, "non_finite": 0}
        if gradient is None:
            return row | {"state": gradient_state(layer, None)}
        norm = row["gradient_norm"] = _norm(gradient)
        row["zeros"] = int((gradient == 0).sum())
        row["non_finite"] = int((~gradient.isfinite()).sum())
        signal = _norm(self._accumulators.read("mean", layer)) ** 2
        power = float(self._accumulators.read("square", layer)) * layer.numel()
        if power - signal > 1e-5 * power:  # a smaller difference is rounding, as after one step
            row["signal_to_noise"] = signal / (power - signal)
        previous = self._previous.get(layer)
        if previous is not None and (size := _norm(previous)) and norm:
            row["cosine"] = float(((gradient / norm) * (previous / size).conj()).sum().real)
        moment = self._moments.of(layer)
        if moment and (touched := moment.root > 0).any():
            roots = moment.root[touched]
            row["moment_over_epsilon"] = ratio(float(roots.median()), moment.epsilon)
            # The moment averages clipped gradients, so clip this one to match.
            clip = self._trainer.workload.clip or math.inf
            kept = min(1.0, clip / (self.gradient_norm + 1e-6))
            surprise = _norm(gradient[touched] / (roots + moment.epsilon))
            row["gradient_over_moment"] = kept * surprise / math.sqrt(len(roots))
        return row | {"state": gradient_state(layer, norm)}


def _by_group(trainer: Trainer, layers: dict[Tensor, dict[str, Any]]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = defaultdict(list)
    for index, group in enumerate(trainer.rates.groups):
        rows = [layers[p] for p in group["params"] if layers[p]["state"] != "frozen"]
        weight, update = (
            math.hypot(*(r[key] for r in rows)) for key in ("weight_norm", "update_norm")
        )
        gradients = (row["gradient_norm"] for row in rows if row["state"] != "no gradient")
        columns["group"].append(f"group {index}")
        columns["gradient_norm"].append(math.hypot(*gradients))
        columns["weight_norm"].append(weight)
        columns["update_ratio"].append(ratio(update, weight))
    return columns


def _norm(tensor: Tensor) -> float:
    """Return the norm, scaling first so that a vanishing gradient's squares do not round to 0."""
    sizes = dense(tensor).abs()
    largest = float(sizes.max()) if sizes.numel() else 0.0
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(float((sizes / largest).square().sum()))


def _by_channel(tensor: Tensor) -> list[float]:
    rows: Tensor = torch.atleast_1d(dense(tensor).abs())
    return rows.reshape(len(rows), -1).square().mean(1).sqrt().tolist()


def _histogram(gradient: Tensor) -> Tensor:
    sizes = gradient[gradient.isfinite() & (gradient != 0)].abs()
    bins = (2 * (sizes.log10() - BINS[0])).round().clamp(0, len(BINS) - 1)
    return bins.long().bincount(minlength=len(BINS)).cpu()
