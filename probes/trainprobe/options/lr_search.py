from typing import ClassVar, Literal

from pydantic import Field

from trainprobe.options.base import Probe
from trainprobe.reporting.labels import Label, Labels


class LrSearch(Probe):
    """The peak learning rate for the real run, from trial trainings, and how sure that is."""

    kind: Literal["lr-search"] = "lr-search"
    budget: float | None = Field(
        None,
        gt=0,
        le=100,
        description="The most to spend, in real runs. Left out, a costly run gets under half "
        "of itself, and one of a few seconds is trained in whole.",
    )
    max_steps: int | None = Field(
        None, ge=16, le=100_000_000, description="The most optimizer steps, over all trials."
    )
    max_seconds: float | None = Field(
        None, gt=0, description="Stop after about this long, with the best answer so far."
    )

    labels: ClassVar[Labels] = {
        "verdict": Label(
            "Verdict", "Whether to change your rate or to keep it; unsure if it cannot tell yet."
        ),
        "lr": Label(
            "Peak learning rate", "The rate to train with, at the top of the workload's schedule."
        ),
        "lr_low": Label(
            "Best rate, at least", "The low end of the range in which the best rate probably lies."
        ),
        "lr_high": Label(
            "Best rate, at most", "The high end of the range in which the best rate probably lies."
        ),
        "diverged_at": Label(
            "Too high from", "The lowest rate at which a trial ended worse than no training."
        ),
        "confidence": Label(
            "Confidence", "How likely the answer is to be within 2x of the best rate."
        ),
        "chance_to_beat_own": Label(
            "Chance to beat yours",
            "How likely the advised rate, or else the best guess, is to end lower than yours.",
        ),
        "gain": Label(
            "Gain", "How much lower the final loss should be than with your own settings."
        ),
        "decayed_lr": Label(
            "Peak with a decay", "The peak rate to use if you add a warm-up and a cosine decay."
        ),
        "decay_gain": Label(
            "Gain from a decay",
            "How much a decay typically lowered the final loss in recorded runs.",
        ),
        "overfits_at": Label(
            "Overfits after", "Where the validation loss of runs like this one turned up."
        ),
        "warm_up": Label(
            "Warm-up",
            "Needed if a start at the full rate threw the loss up, and optional if it did not.",
        ),
        "clip": Label("Clip at", "A threshold for the gradient's norm, given only if that spiked."),
        "trial_steps": Label(
            "Deciding trials", "The length of the trials that the answer was read from."
        ),
        "extrapolation": Label(
            "Real run, in trials", "How many times longer the real run is than those trials."
        ),
        "spent": Label("Spent", "The search's cost, in examples, as a share of the real run's."),
    }
