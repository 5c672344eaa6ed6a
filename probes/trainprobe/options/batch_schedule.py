from typing import Annotated, ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels

_PLANS = {
    "decay": "the run that decays the learning rate as usual",
    "hybrid": "the run that first grows the batch, and then decays the learning rate",
    "growth": "the run that grows the batch instead of decaying the learning rate",
}
_MEASURES = {
    "score": ("final loss", "final held-out loss, or the workload's score,"),
    "updates": ("steps", "optimizer steps"),
    "seconds": ("time", "training time"),
}


class BatchSchedule(Probe):
    """Compare growing the batch size with decaying the learning rate, on the same examples.

    Example:
        report = tp.run("train.py", tp.BatchSchedule(max_batch_size=512))
        print(report.values["schedule"])
    """

    kind: Literal["batch-schedule"] = "batch-schedule"
    steps: int | None = Field(
        None,
        ge=10,
        le=10_000_000,
        description="Steps of the run that decays its learning rate. By default the real run's, "
        "up to 2,000.",
    )
    shape: Literal["own", "stepwise"] = Field(
        "own",
        description="The decay to replace: the workload's schedule, or a drop at each milestone.",
    )
    milestones: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.3, 0.6, 0.8],
        min_length=1,
        max_length=20,
        description="The fractions of the run at which a stepwise schedule drops by the factor.",
    )
    factor: int = Field(
        2, ge=2, le=100, description="The factor by which the batch size grows each time."
    )
    max_batch_size: int | None = Field(
        None,
        ge=2,
        le=2**31,
        description="Stop growing at this size, and decay the learning rate instead. By default a "
        "tenth of the data or a fiftieth of the run, whichever is smaller.",
    )
    score_examples: int = Field(
        1024, ge=1, le=10_000_000, description="Held-out examples in each evaluation."
    )
    tolerance: float = Field(
        0.01,
        ge=0,
        le=1,
        description="Two runs match if their scores differ by less than this fraction of the "
        "decaying run's improvement.",
    )

    labels: ClassVar[Labels] = {
        "schedule": Label(
            "Best plan",
            "The plan that matched the usual run in the fewest steps: growth (of the batch size), "
            "hybrid, or decay (of the learning rate).",
        ),
        "plan": Label(
            "Batch sizes of the best plan", "Where in the run the best plan's batch grows."
        ),
        "max_batch_size": Label("Largest batch", "The size that the batch grew to."),
        **{
            f"{plan}_{name}": Label(f"{plan.capitalize()}: {title}", f"The {meaning} of {run}.")
            for plan, run in _PLANS.items()
            for name, (title, meaning) in _MEASURES.items()
        },
    }
