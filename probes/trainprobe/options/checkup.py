from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.diagnose import Diagnose
from trainprobe.options.lr_search import LrSearch
from trainprobe.reporting.labels import Label, Labels, of_stage


class Checkup(Probe):
    """Look for bugs, then advise a learning rate, schedule, run length and batch size.

    Example:
        report = tp.run("train.py", tp.Checkup(max_seconds=600))
        print(report.summary)
    """

    kind: Literal["checkup"] = "checkup"
    budget: float | None = Field(
        None,
        gt=0,
        le=100,
        description="The compute to spend, in multiples of the real run. By default a long run "
        "gets about 0.4, and a run of a few seconds is trained in full several times.",
    )
    max_steps: int | None = Field(
        None,
        ge=100,
        le=100_000_000,
        description="Cap the budget at this many optimizer steps of your batch size.",
    )
    max_seconds: float | None = Field(
        None, gt=0, description="Stop after about this many seconds, with the best answer so far."
    )
    world_size: int = Field(
        1,
        ge=1,
        le=65_536,
        description="GPUs in the real run. Your batch size is taken to be the global one.",
    )
    keep_batch_size: bool = Field(False, description="Do not try another batch size.")
    verify: bool = Field(
        False,
        description="Also train the advised settings and yours in full. This costs two more runs.",
    )
    ignore_bugs: bool = Field(False, description="Tune even if a bug is found.")

    labels: ClassVar[Labels] = {
        "verdict": LrSearch.labels["verdict"],
        "gain": LrSearch.labels["gain"],
        "lr": Label(
            "Peak learning rate with your schedule",
            "The learning rate to use if no decay is added.",
        ),
        "decayed_lr": LrSearch.labels["decayed_lr"],
        "decayed_steps": Label(
            "Steps with a decay", "The shorter length that is advised because the run overfits."
        ),
        "batch_size": Label("Batch size", "The examples in each optimizer step, over all GPUs."),
        "per_gpu_batch_size": Label(
            "Micro-batch size per GPU", "The examples in one forward and backward pass on each GPU."
        ),
        "accumulation": Label("Gradient accumulation", "The micro-batches in each optimizer step."),
        "steps": Label("Steps", "The optimizer steps that cover the real run's examples."),
        "warmup_steps": Label(
            "Warm-up steps", "The steps over which the learning rate rises to its peak."
        ),
        "schedule": Label("Schedule", "The schedule for which the peak learning rate was found."),
        "clip": Label("Clip at", "The max gradient norm, if clipping is used or advised."),
        "compare/recipe_loss": Label(
            "Loss with the recipe", "The final loss of a full run with the advised settings."
        ),
        "compare/your_loss": Label(
            "Loss with your settings", "The final loss of a full run with your settings."
        ),
        **of_stage("diagnose", Diagnose.labels),
        **of_stage("fit", BatchFit.labels),
        **of_stage("rate", LrSearch.labels),
    }
