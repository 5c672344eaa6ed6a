from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class BatchFit(Probe):
    """The largest batch that runs, and the speed and memory of each size."""

    kind: Literal["batch-fit"] = "batch-fit"
    cap: int = Field(65_536, ge=1, le=2**31, description="The largest batch size to try.")
    steps: int = Field(3, ge=1, le=10_000, description="Optimizer steps to time at each size.")
    margin: float = Field(
        0.1, ge=0, le=0.9, description="The share to stay under the largest size that memory holds."
    )
    max_seconds: float = Field(
        120.0, gt=0, description="Start no size that would end later than this."
    )
    scan_batches: int = Field(
        50, ge=1, le=1_000_000, description="Batches to look through for the longest inputs."
    )

    labels: ClassVar[Labels] = {
        "max_batch_size": Label(
            "Largest batch", "The largest size that trained, with a margin of memory."
        ),
        "limit": Label(
            "Limited by",
            "What ended the search: memory, the dataset, an error, time, or a cap on sizes.",
        ),
        "peak_memory": Label("Peak memory", "The most that a step took at the largest batch."),
        "saturation_batch_size": Label(
            "Full speed from", "The smallest batch that trains within a tenth of the best speed."
        ),
        "examples_per_second": Label("Best speed", "The fastest training at any size that fits."),
        "step_overhead": Label("Fixed time per step", "What a step takes whatever its batch size."),
        "example_time": Label("Time per example", "What each further example adds to a step."),
    }
