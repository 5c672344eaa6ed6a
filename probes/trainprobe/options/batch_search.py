from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.options.batch_fit import BatchFit
from trainprobe.reporting.labels import Label, Labels


class BatchSearch(Probe):
    """The batch size that finishes soonest, from the critical size and the time of a step."""

    kind: Literal["batch-search"] = "batch-search"
    budget: float = Field(
        0.5, gt=0, le=100, description="The work to spend, as a share of the real run's examples."
    )

    labels: ClassVar[Labels] = {
        "batch_size": Label(
            "Batch size", "The examples in each step that should reach your run's loss soonest."
        ),
        "micro_batch_size": Label(
            "Batch in each pass", "What one forward and backward pass takes."
        ),
        "accumulation": Label("Passes per step", "The passes whose gradients add up to one step."),
        "lr": Label(
            "Peak learning rate", "A rough rate for the advised size, carried over from the trials."
        ),
        "steps": Label("Steps", "The steps that the advised size needs to reach your run's loss."),
        "extra_examples": Label(
            "Extra examples", "How much more data than your run that takes; less if negative."
        ),
        "speedup": Label("Speed-up", "How many times sooner than your run it should end."),
        "critical_batch_size": Label(
            "Critical size",
            "The batch that needs twice as many examples as a small one, in the real run.",
        ),
        "critical_low": Label(
            "Critical size, at least", "The low end of the critical size's likely range."
        ),
        "critical_high": Label(
            "Critical size, at most", "The high end of the critical size's likely range."
        ),
        "confidence": Label("Confidence", "How narrow that range is."),
        "trial_critical_batch_size": Label(
            "Critical size in the trials",
            "What the trials' losses give for a run as short as they are.",
        ),
        "trial_noise_scale": Label(
            "Noise scale in the trials",
            "A second estimate for that short run, from the noise in its gradients.",
        ),
        "extrapolation": Label(
            "Real run, in trials", "How many times longer the real run is than a trial."
        ),
        **{name: BatchFit.labels[name] for name in ("step_overhead", "example_time")},
    }
