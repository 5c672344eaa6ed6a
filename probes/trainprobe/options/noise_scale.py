from typing import Literal

from pydantic import Field

from trainprobe.options.base import Probe


class NoiseScale(Probe):
    """The gradient noise scale: the batch size at which a gradient is half noise."""

    kind: Literal["noise-scale"] = "noise-scale"
    trace_steps: int | None = Field(
        None,
        ge=0,
        le=10_000_000,
        description="Train this many steps first, tracing the noise scale. By default 15% of the "
        "run and at most 5,000, or none if after_steps is given.",
    )
    tolerance: float = Field(
        0.1, gt=0, le=1, description="Stop once the 95% interval is within this share each way."
    )
    max_batches: int = Field(
        500, ge=12, le=1_000_000, description="The most batches to sample at frozen weights."
    )
