from typing import Literal

from pydantic import Field

from trainprobe.options.base import Probe


class LrSearch(Probe):
    """The peak learning rate for the real run, from short trainings, and how sure that is."""

    kind: Literal["lr-search"] = "lr-search"
    budget: float | None = Field(
        None,
        gt=0,
        le=100,
        description="The most to spend, as a share of the real run. Left out, it spends about a "
        "quarter, and up to a half where that cannot tell.",
    )
    max_steps: int = Field(
        10_000, ge=16, le=100_000_000, description="The most optimizer steps, over all trials."
    )
    max_seconds: float = Field(600.0, gt=0, description="The most seconds, over all trials.")
