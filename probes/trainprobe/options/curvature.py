from typing import Literal

from pydantic import Field

from trainprobe.options.base import Probe


class Curvature(Probe):
    """The loss's sharpness, and the learning rates at which training turns unstable."""

    kind: Literal["curvature"] = "curvature"
    batches: int = Field(4, ge=1, le=10_000, description="Batches whose mean loss is examined.")
    iterations: int = Field(30, ge=1, le=1000, description="Most Hessian-vector products to take.")
    tolerance: float = Field(
        0.01, gt=0, lt=1, description="Stop once the residual is this share of the sharpness."
    )
