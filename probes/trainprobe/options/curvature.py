from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class Curvature(Probe):
    """Measure the sharpness of the loss, and the learning rate at which training is unstable.

    Example:
        report = tp.run("train.py", tp.Curvature(after_steps=500))
        print(report.values["sharpness"], report.values["stability_limit"])
    """

    kind: Literal["curvature"] = "curvature"
    batches: int = Field(4, ge=1, le=10_000, description="Batches over which the loss is averaged.")
    iterations: int = Field(
        30, ge=1, le=1000, description="The maximum number of Hessian-vector products."
    )
    tolerance: float = Field(
        0.01,
        gt=0,
        lt=1,
        description="Stop when the residual falls below this fraction of the sharpness.",
    )

    labels: ClassVar[Labels] = {
        "sharpness": Label(
            "Sharpness",
            "The loss's highest curvature in any direction: the top eigenvalue of its Hessian.",
        ),
        "hessian": Label(
            "Hessian",
            "Plain, or preconditioned: scaled as an optimizer such as Adam scales its steps.",
        ),
        "stability_limit": Label(
            "Unstable above",
            "The learning rate above which that curvature makes the optimizer diverge.",
        ),
        "one_step_limit": Label(
            "One step raises the loss above",
            "The learning rate above which one step raises the loss on the batches that it used.",
        ),
    }
