from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.options.batch_fit import BatchFit
from trainprobe.reporting.labels import Label, Labels


class BatchSearch(Probe):
    """Find the batch size that reaches the real run's loss in the least time.

    Example:
        report = tp.run("train.py", tp.BatchSearch())
        print(report.values["batch_size"], report.values["critical_batch_size"])
    """

    kind: Literal["batch-search"] = "batch-search"
    budget: float = Field(
        0.5, gt=0, le=100, description="The compute to spend, as a fraction of the real run's."
    )

    labels: ClassVar[Labels] = {
        "batch_size": Label(
            "Batch size", "The batch size that should reach your run's loss in the least time."
        ),
        "micro_batch_size": Label(
            "Micro-batch size", "The examples in one forward and backward pass."
        ),
        "accumulation": Label("Gradient accumulation", "The micro-batches in each optimizer step."),
        "lr": Label(
            "Peak learning rate",
            "A rough learning rate for the advised batch size, from the trials.",
        ),
        "steps": Label("Steps", "The steps that the advised size needs to reach your run's loss."),
        "extra_examples": Label(
            "Extra examples",
            "How many more examples than your run that needs. Negative means fewer.",
        ),
        "speedup": Label("Speed-up", "How many times faster than your run it should be."),
        "critical_batch_size": Label(
            "Critical batch size",
            "The batch size at which the real run needs twice as many examples as with a small "
            "batch.",
        ),
        "critical_low": Label("Critical batch size, at least", "The low end of its likely range."),
        "critical_high": Label("Critical batch size, at most", "The high end of its likely range."),
        "confidence": Label("Confidence", "How narrow that range is."),
        "trial_critical_batch_size": Label(
            "Critical batch size in the trials",
            "The estimate from the trials' losses, for a run as short as a trial.",
        ),
        "trial_noise_scale": Label(
            "Noise scale in the trials",
            "A second estimate for that short run, from the noise in its gradients.",
        ),
        "extrapolation": Label(
            "Extrapolation", "How many times longer the real run is than a trial."
        ),
        **{name: BatchFit.labels[name] for name in ("step_overhead", "example_time")},
    }
