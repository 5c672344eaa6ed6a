from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class Curvature(Probe):
    """The loss's sharpness, and the learning rates at which training turns unstable."""

    kind: Literal["curvature"] = "curvature"
    batches: int = Field(4, ge=1, le=10_000, description="Batches whose mean loss is examined.")
    iterations: int = Field(30, ge=1, le=1000, description="Most Hessian-vector products to take.")
    tolerance: float = Field(
        0.01, gt=0, lt=1, description="Stop once the residual is this share of the sharpness."
    )

    labels: ClassVar[Labels] = {
        "sharpness": Label(
            "Sharpness",
            "The loss's greatest curvature in any direction: the top eigenvalue of its Hessian.",
        ),
        "hessian": Label(
            "Hessian",
            "Plain, or preconditioned: scaled as an optimizer such as Adam scales its steps.",
        ),
        "stability_limit": Label(
            "Unstable above",
            "The learning rate above which that curvature makes the optimizer oscillate and grow.",
        ),
        "one_step_limit": Label(
            "One step hurts above",
            "The learning rate above which a single step raises the loss on its own batches.",
        ),
    }
