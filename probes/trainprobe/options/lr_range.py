from typing import Annotated, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from trainprobe.options.base import LearningRate, Probe
from trainprobe.reporting.labels import Label, Labels


class LrRange(Probe):
    """Run a range test: plot the loss against a rising learning rate, and suggest one.

    Example:
        report = tp.run("train.py", tp.LrRange(end_lr=1.0))
        print(report.values["lr"], report.values["diverged_at"])
    """

    kind: Literal["lr-range"] = "lr-range"
    start_lr: (
        LearningRate | Annotated[list[LearningRate], Field(min_length=1, max_length=10_000)]
    ) = Field(1e-7, description="The first learning rate, or one for each parameter group.")
    end_lr: LearningRate = Field(10.0, validate_default=True, description="The last learning rate.")
    steps: int = Field(100, ge=2, le=1_000_000, description="Optimizer steps in the test.")
    mode: Literal["exponential", "linear"] = Field(
        "exponential", description="How the learning rate rises."
    )
    loss: Literal["train", "val"] = Field(
        "train", description="Record each step's training loss, or the validation loss after it."
    )
    val_batches: int = Field(4, ge=1, le=10_000, description="Batches in the validation loss.")
    smoothing: float = Field(
        0.7, ge=0, lt=1, description="Decay of the running average that is drawn; 0 for none."
    )
    stop_factor: float = Field(
        4.0,
        gt=0,
        description="Stop when the loss stays above its minimum by this many times its total "
        "decrease.",
    )
    early_stop: bool = Field(True, description="Stop once the loss diverges.")
    skip_start: int = Field(0, ge=0, description="Points to ignore at the start of the curve.")
    skip_end: int = Field(0, ge=0, description="Points to ignore at the end of the curve.")
    repeats: int = Field(1, ge=1, le=100, description="Curves to draw, each with its own seed.")
    apt: bool = Field(False, description="Also measure the activation-pattern temperature.")

    labels: ClassVar[Labels] = {
        "lr": Label("Peak learning rate", "A first guess for the real run, read off the curve."),
        "lr_low": Label("Lowest guess", "The lowest suggestion among the repeats."),
        "lr_high": Label("Highest guess", "The highest suggestion among the repeats."),
        "steepest": Label(
            "Steepest descent",
            "The learning rate at which the loss fell fastest, which some other finders suggest.",
        ),
        "valley": Label(
            "Valley rule", "The middle of the longest descent, which some other finders suggest."
        ),
        "slide": Label(
            "Slide rule",
            "The start of the last straight stretch of the curve, which some other finders "
            "suggest.",
        ),
        "minimum": Label(
            "Minimum / 10",
            "A tenth of the learning rate with the lowest loss, which some other finders suggest.",
        ),
        "diverged_at": Label(
            "Diverged at", "The first learning rate at which the loss rose and stayed high."
        ),
        "apt_source": Label(
            "Source of the temperature",
            "What counted the units whose sign a step flipped: hooks on the activations, or the "
            "model itself.",
        ),
    }

    @field_validator("end_lr")
    @classmethod
    def _is_above_start(cls, end_lr: float, info: ValidationInfo) -> float:
        start = info.data.get("start_lr", 0)
        highest = max(start) if isinstance(start, list) else start
        if end_lr <= highest:
            raise ValueError(f"it should be above start_lr, which is {highest:g}")
        return end_lr
