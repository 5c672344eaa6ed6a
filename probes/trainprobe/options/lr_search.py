from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class LrSearch(Probe):
    """Find the best peak learning rate for the real run, and how likely it is to beat yours.

    Example:
        report = tp.run("train.py", tp.LrSearch(budget=0.25))
        print(report.values["verdict"], report.values["lr"])
    """

    kind: Literal["lr-search"] = "lr-search"
    budget: float | None = Field(
        None,
        gt=0,
        le=100,
        description="The most compute to spend, in multiples of the real run. By default a long "
        "run gets at most 0.5, and a run of a few seconds is trained in full several times.",
    )
    max_steps: int | None = Field(
        None,
        ge=16,
        le=100_000_000,
        description="Cap the budget at this many optimizer steps, over all trials.",
    )
    max_seconds: float | None = Field(
        None, gt=0, description="Stop after about this many seconds, with the best answer so far."
    )

    labels: ClassVar[Labels] = {
        "verdict": Label(
            "Verdict",
            "Whether to change your learning rate or keep it, or unsure if the trials cannot tell.",
        ),
        "lr": Label("Peak learning rate", "The learning rate to use at the peak of your schedule."),
        "lr_low": Label(
            "Best learning rate, at least", "The low end of the best learning rate's likely range."
        ),
        "lr_high": Label(
            "Best learning rate, at most", "The high end of the best learning rate's likely range."
        ),
        "diverged_at": Label(
            "Diverged at", "The lowest learning rate at which a trial ended worse than no training."
        ),
        "confidence": Label(
            "Confidence", "How likely the answer is to be within 2x of the best learning rate."
        ),
        "chance_to_beat_own": Label(
            "Chance to beat yours",
            "The chance that the advised learning rate gives a lower final loss than yours. If "
            "yours is kept, the chance for the best guess.",
        ),
        "gain": Label("Gain", "How much lower the final loss should be than with your settings."),
        "decayed_lr": Label(
            "Peak learning rate with a decay",
            "The learning rate to use if you add a warm-up and a cosine decay.",
        ),
        "decay_gain": Label(
            "Gain from a decay",
            "How much a decay typically lowered the final loss in recorded runs.",
        ),
        "overfits_at": Label(
            "Overfits after", "The step at which the validation loss of similar runs began to rise."
        ),
        "warm_up": Label(
            "Warm-up",
            "Needed if starting at the peak learning rate made the loss spike, and optional if "
            "not.",
        ),
        "clip": Label("Clip at", "A max gradient norm. It is given only if the norm spiked."),
        "trial_steps": Label(
            "Trial length", "The length of the trials on which the answer is based."
        ),
        "extrapolation": Label(
            "Extrapolation", "How many times longer the real run is than those trials."
        ),
        "spent": Label("Spent", "The search's cost in examples, as a multiple of the real run's."),
    }
