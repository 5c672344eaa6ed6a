"""A tracked run that has ended, as a probe of the same script is told of it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FinishedRun:
    #: The words of its command, with secrets masked.
    command: list[str]
    #: The same for runs whose params are equal, apart from learning rates and labels.
    setting: str
    #: The highest learning rate that it was seen to use, if that was recorded.
    peak_lr: float | None
    #: The params whose names are those of a learning rate.
    lr_params: dict[str, float]
    #: Its validation loss: the name, and the last value, or `None` if that was not finite.
    metric: str
    loss: float | None
