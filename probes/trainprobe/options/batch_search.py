from typing import Literal

from pydantic import Field

from trainprobe.options.base import Probe


class BatchSearch(Probe):
    """The batch size that finishes soonest, from the critical size and the time of a step."""

    kind: Literal["batch-search"] = "batch-search"
    budget: float = Field(
        0.5, gt=0, le=100, description="The work to spend, as a share of the real run's examples."
    )
