"""Names the layers, classifies their gradients, and describes the heatmaps that show them."""

import math
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

#: Each column's chart title and caption.
NORM_CHARTS = {
    "gradient_norm": ("Gradient norm", "A fade towards the first layers is a vanishing gradient."),
    "weight_norm": ("Weight norm", "Steady growth in one layer often comes before divergence."),
    "update_ratio": (
        "Update-to-weight ratio",
        "The length of a step over the length of the weights. About 1e-3 is usual.",
    ),
}


def layer_names(model: nn.Module, others: Iterable[Tensor] = ()) -> dict[Tensor, str]:
    """Name the model's parameters in order (tied ones once), followed by those in `others`."""
    names: dict[Tensor, str] = {
        parameter: name.replace("_orig_mod.", "") for name, parameter in model.named_parameters()
    }
    outside = [parameter for parameter in dict.fromkeys(others) if parameter not in names]
    return names | {p: f"(outside the model) {index}" for index, p in enumerate(outside)}


def gradient_state(parameter: Tensor, norm: float | None) -> str:
    if norm is None:
        return "no gradient" if parameter.requires_grad else "frozen"
    if not math.isfinite(norm):
        return "non-finite"
    return "ok" if norm else "zero gradient"


def ratio(numerator: float, denominator: float) -> float:
    """Divide, or return NaN if the denominator is zero, as for a layer initialized to zero."""
    return numerator / denominator if denominator else math.nan


def heatmap_fields(column: str, title: str, caption: str, colour: object = None) -> dict[str, Any]:
    """Return the fields of a `Chart` that shows `column` by layer and step."""
    return {
        "title": f"{title} by layer",
        "caption": caption,
        "x": {"title": "step"},
        "y": {"title": "layer"},
        "colour": colour or {"title": title.lower(), "log": True},
        "traces": [{"series": "layers", "x": "step", "y": "layer", "z": column}],
    }
