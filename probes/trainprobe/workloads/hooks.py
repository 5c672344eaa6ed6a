"""Hooks that let a workload's `step` act at other points of the training step."""

from collections.abc import Sequence
from typing import Any


class StepHooks:
    """A base class for a workload's `step`. The engine calls these methods as it trains."""

    #: The user's hooks that cannot be run, by name.
    not_run: Sequence[str] = ()
    #: Whether it is a script's loop, which moves its own batches and may wrap its model in DDP.
    is_script = False
    #: Whether the run is sure to end at `steps`, so that its learning rate may decay to 0 there.
    has_known_end = True

    def begin(self) -> None:
        """Called when training starts anew, at any position in the data."""

    def before_batches(self, count: int) -> None:
        """Called before the step trains on `count` batches. Any other calls of it only measure."""

    def before_update(self, model: Any) -> None:
        """Called when the gradients are accumulated and unscaled, but not yet clipped."""

    def after_update(self, model: Any) -> None:
        """Called after the optimizer step, before the gradients are cleared."""
