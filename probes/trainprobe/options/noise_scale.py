from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class NoiseScale(Probe):
    """Measure the gradient noise scale: the batch size at which a gradient is half noise.

    Example:
        report = tp.run("train.py", tp.NoiseScale())
        print(report.values["noise_scale"])
    """

    kind: Literal["noise-scale"] = "noise-scale"
    trace_steps: int | None = Field(
        None,
        ge=0,
        le=10_000_000,
        description="Train this many steps first, tracing the noise scale. By default 15% of the "
        "run and at most 5,000, or none if after_steps is given.",
    )
    tolerance: float = Field(
        0.1,
        gt=0,
        le=1,
        description="Stop when the 95% interval is within this fraction of the estimate on "
        "each side.",
    )
    max_batches: int = Field(
        500, ge=12, le=1_000_000, description="The maximum number of batches to sample."
    )

    labels: ClassVar[Labels] = {
        "noise_scale": Label(
            "Noise scale", "The batch size at which a gradient is half signal and half noise."
        ),
        "noise_scale_low": Label("At least", "The low end of the noise scale's 95% interval."),
        "noise_scale_high": Label("At most", "The high end of the noise scale's 95% interval."),
        "preconditioned_noise_scale": Label(
            "Preconditioned noise scale",
            "The noise scale of gradients scaled as an optimizer such as Adam scales them.",
        ),
        "gradient_norm_squared": Label(
            "Signal", "The squared norm of the mean gradient over all data."
        ),
        "gradient_variance": Label(
            "Noise", "The variance of one example's gradient, summed over the weights."
        ),
        "steps_multiple": Label(
            "Your steps over the minimum",
            "The steps that your batch size needs, divided by the fewest that any size needs.",
        ),
        "examples_multiple": Label(
            "Your examples over the minimum",
            "The examples that your batch size needs, divided by the fewest that any size needs.",
        ),
        "batches": Label("Batches sampled", "The batches whose gradients gave the estimate."),
        "trained_steps": Label("Measured at step", "The steps trained before the measurement."),
    }
