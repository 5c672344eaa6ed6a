"""A `step` that also acts at other points of the training step, as a framework's module does."""

from collections.abc import Sequence
from typing import Any


class StepHooks:
    """The engine calls these on a workload's `step` that derives from this class."""

    #: The user's hooks that cannot be run, by name.
    not_run: Sequence[str] = ()
    #: A script moves its batches itself, and its model may be wrapped for several ranks.
    is_script = False
    #: Whether the run surely ends by its `steps`, so that its rate may decay to 0 there.
    has_known_end = True

    def begin(self) -> None:
        """Training starts afresh, at some place in the data."""

    def before_batches(self, count: int) -> None:
        """The next `count` calls of the step train. Any others only measure."""

    def before_update(self, model: Any) -> None:
        """The gradients are whole, unscaled and not yet clipped."""

    def after_update(self, model: Any) -> None:
        """The weights have changed, and the gradients are still there."""
