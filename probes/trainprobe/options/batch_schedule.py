from typing import Annotated, ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels

_PLANS = {
    "decay": "the usual run, which lowers the rate",
    "hybrid": "the run that first grows the batch, and then lowers the rate",
    "growth": "the run that grows the batch in place of lowering the rate",
}
_OUTCOMES = {
    "score": ("final loss", "last held-out loss, or the workload's own score,"),
    "updates": ("steps", "optimizer steps"),
    "seconds": ("time", "training time"),
}


class BatchSchedule(Probe):
    """Growing the batch against decaying the rate, on the same number of examples."""

    kind: Literal["batch-schedule"] = "batch-schedule"
    steps: int | None = Field(
        None,
        ge=10,
        le=10_000_000,
        description="Steps of the run that decays. By default the real run's, and at most 2,000.",
    )
    shape: Literal["own", "stepwise"] = Field(
        "own", description="The decay: the workload's own schedule, or a drop at each milestone."
    )
    milestones: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.3, 0.6, 0.8],
        min_length=1,
        max_length=20,
        description="The shares of the run at which a stepwise rate drops by the factor.",
    )
    factor: int = Field(2, ge=2, le=100, description="The batch grows by this much at a time.")
    max_batch_size: int | None = Field(
        None,
        ge=2,
        le=2**31,
        description="Decay the rate past this size. By default the smaller of a tenth of the data "
        "and a fiftieth of the run.",
    )
    score_examples: int = Field(
        1024, ge=1, le=10_000_000, description="Held-out examples in each score."
    )
    tolerance: float = Field(
        0.01, ge=0, le=1, description="Scores match within this share of the decaying run's fall."
    )

    labels: ClassVar[Labels] = {
        "schedule": Label(
            "Best plan",
            "The plan with the fewest steps that matched the usual run: growth (of the batch), "
            "hybrid, or decay (of the rate).",
        ),
        "plan": Label("Its batch sizes", "Where in the run the best plan's batch grows."),
        "max_batch_size": Label("Largest batch", "The size that the batch grew to."),
        **{
            f"{plan}_{name}": Label(f"{plan.capitalize()}: {title}", f"The {meaning} of {run}.")
            for plan, run in _PLANS.items()
            for name, (title, meaning) in _OUTCOMES.items()
        },
    }
