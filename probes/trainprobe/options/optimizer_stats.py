from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class OptimizerStats(Probe):
    """Chart each layer's gradients, weights and updates over the real run's first steps.

    Example:
        report = tp.run("train.py", tp.OptimizerStats(channels=["head.weight"]))
        print(report.values["update_ratio"])
    """

    kind: Literal["optimizer-stats"] = "optimizer-stats"
    steps: int = Field(200, ge=1, le=1_000_000, description="Optimizer steps to train.")
    points: int = Field(
        50, ge=1, le=1000, description="Evenly spaced steps at which each layer is measured."
    )
    decay: float = Field(
        0.95, gt=0, lt=1, description="Decay of the running averages for the signal-to-noise ratio."
    )
    channels: list[str] = Field(
        [], max_length=16, description="Layers to chart by channel: names, or patterns with *."
    )

    labels: ClassVar[Labels] = {
        "update_ratio": Label(
            "Update-to-weight ratio",
            "The norm of the last update divided by the norm of the weights, in the median layer.",
        ),
        "clipped_share": Label(
            "Steps clipped",
            "The fraction of steps whose gradient norm was above the clipping threshold.",
        ),
        "non_finite_gradients": Label(
            "NaN or infinite gradients", "The number of such gradient elements, over all steps."
        ),
    }
