from typing import Literal

from pydantic import Field

from trainprobe.options.base import Probe


class Checkup(Probe):
    """Everything as one recipe: bugs, batch size, learning rate, warm-up and clipping."""

    kind: Literal["checkup"] = "checkup"
    budget: float = Field(
        1.0, gt=0, le=100, description="About how much to spend, as a share of the real run."
    )
    max_steps: int = Field(
        20_000, ge=100, le=100_000_000, description="Caps the budget, in steps of your batch size."
    )
    max_seconds: float = Field(900.0, gt=0, description="Shrinks the budget to about this long.")
    world_size: int = Field(
        1,
        ge=1,
        le=65_536,
        description="GPUs in the real run. Your batch is taken as the global one.",
    )
    keep_batch_size: bool = Field(False, description="Tune the rest at your own batch size.")
    verify: bool = Field(
        False, description="Also train the recipe and your settings in full: two more runs."
    )
    ignore_bugs: bool = Field(False, description="Tune even if a bug is found.")
