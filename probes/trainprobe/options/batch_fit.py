from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class BatchFit(Probe):
    """Find the largest batch size that runs, and measure the speed and memory of each size.

    Example:
        report = tp.run("train.py", tp.BatchFit(cap=1024))
        print(report.values["max_batch_size"], report.values["limit"])
    """

    kind: Literal["batch-fit"] = "batch-fit"
    cap: int = Field(65_536, ge=1, le=2**31, description="The largest batch size to try.")
    steps: int = Field(3, ge=1, le=10_000, description="Optimizer steps to time at each size.")
    margin: float = Field(
        0.1,
        ge=0,
        le=0.9,
        description="How far to stay below the largest size that fits in memory, as a fraction.",
    )
    max_seconds: float = Field(
        120.0, gt=0, description="Do not start a size that would finish after this many seconds."
    )
    scan_batches: int = Field(
        50, ge=1, le=1_000_000, description="Batches to scan for the longest inputs."
    )

    labels: ClassVar[Labels] = {
        "max_batch_size": Label(
            "Largest batch", "The largest batch size that trained, less a safety margin for memory."
        ),
        "limit": Label(
            "Limited by",
            "What ended the search: memory, the dataset, an error, time, or a cap on sizes.",
        ),
        "peak_memory": Label("Peak memory", "The peak memory of a step at the largest batch size."),
        "saturation_batch_size": Label(
            "Full speed from", "The smallest batch size that reaches 90% of the best speed."
        ),
        "examples_per_second": Label(
            "Best speed", "The highest throughput at any batch size that fits."
        ),
        "step_overhead": Label("Fixed time per step", "What a step takes whatever its batch size."),
        "example_time": Label(
            "Time per example", "The time that each extra example adds to a step."
        ),
    }
