from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.diagnose import Diagnose
from trainprobe.options.lr_search import LrSearch
from trainprobe.reporting.labels import Label, Labels, of_stage


class Checkup(Probe):
    """Everything as one recipe: bugs, learning rate, decay, length and batch size."""

    kind: Literal["checkup"] = "checkup"
    budget: float | None = Field(
        None,
        gt=0,
        le=100,
        description="What to spend, in real runs. Left out, a costly run gets under half of "
        "itself, and one of a few seconds is trained in whole.",
    )
    max_steps: int | None = Field(
        None, ge=100, le=100_000_000, description="Caps the budget, in steps of your batch size."
    )
    max_seconds: float | None = Field(
        None, gt=0, description="Stop after about this long, with the best answer so far."
    )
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

    labels: ClassVar[Labels] = {
        "verdict": LrSearch.labels["verdict"],
        "gain": LrSearch.labels["gain"],
        "lr": Label(
            "Peak, if you keep your schedule", "The learning rate to use if no decay is added."
        ),
        "decayed_lr": LrSearch.labels["decayed_lr"],
        "decayed_steps": Label(
            "Steps with a decay", "The shorter length that is advised to a run that overfits."
        ),
        "batch_size": Label("Batch size", "The examples in each optimizer step, over all GPUs."),
        "per_gpu_batch_size": Label(
            "Batch in each pass", "What one forward and backward pass takes on each GPU."
        ),
        "accumulation": Label("Passes per step", "The passes whose gradients add up to one step."),
        "steps": Label("Steps", "The optimizer steps that cover the real run's examples."),
        "warmup_steps": Label("Warm-up steps", "The steps over which the rate rises to its peak."),
        "schedule": Label("Schedule", "The course of the rate that the peak was found for."),
        "clip": Label("Clip at", "The threshold for the gradient's norm, if there should be one."),
        "compare/recipe_loss": Label(
            "Loss with the recipe", "Where the recipe ended in the comparison."
        ),
        "compare/your_loss": Label(
            "Loss with your settings", "Where your settings ended, on the same examples."
        ),
        **of_stage("diagnose", Diagnose.labels),
        **of_stage("fit", BatchFit.labels),
        **of_stage("rate", LrSearch.labels),
    }
