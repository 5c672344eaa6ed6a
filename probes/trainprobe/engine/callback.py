"""Hooks into a training step, through which a probe measures it."""

from typing import Any


class StepCallback:
    """Called at three points of `Trainer.step`. Override what you need."""

    def before_forward(self, batch: Any) -> None:
        """Called before the step's last forward pass."""

    def after_backward(self) -> None:
        """Called when the gradients are accumulated and unscaled, but not yet clipped."""

    def after_update(self) -> None:
        """Called once at the end of the step, however many overflows it had to retry."""
