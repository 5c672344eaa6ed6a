from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class OptimizerStats(Probe):
    """What each layer's gradients, weights and updates do in the real run's first steps."""

    kind: Literal["optimizer-stats"] = "optimizer-stats"
    steps: int = Field(200, ge=1, le=1_000_000, description="Optimizer steps to train.")
    points: int = Field(
        50, ge=1, le=1000, description="Evenly spaced steps at which each layer is measured."
    )
    decay: float = Field(
        0.95, gt=0, lt=1, description="Decay of the running averages behind the signal-to-noise."
    )
    channels: list[str] = Field(
        [], max_length=16, description="Layers to chart by channel: names, or patterns with *."
    )

    labels: ClassVar[Labels] = {
        "update_ratio": Label(
            "Update-to-weight ratio",
            "The last step's length over the weights' length, in the median layer.",
        ),
        "clipped_share": Label(
            "Steps clipped", "The share of steps whose gradient was over the clipping threshold."
        ),
        "non_finite_gradients": Label(
            "NaN or infinite gradients", "How many such entries the gradients held, over all steps."
        ),
    }
