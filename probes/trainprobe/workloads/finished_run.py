"""The result of a tracked run, which the server passes to a probe of the same script."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FinishedRun:
    #: The words of its command, with secrets masked.
    command: list[str]
    #: A key that is equal for runs with the same params, apart from learning rates and labels.
    setting: str
    #: The highest learning rate that it was seen to use, if that was recorded.
    peak_lr: float | None
    #: The params whose names are those of a learning rate.
    lr_params: dict[str, float]
    #: The name of its validation loss, and the last value, which is `None` if it was not finite.
    metric: str
    loss: float | None
