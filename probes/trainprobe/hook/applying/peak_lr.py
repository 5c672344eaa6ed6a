"""Reading the peak learning rate that a scheduler has left in a parameter group."""

from typing import Any


def scheduled_peak_lr(group: dict[str, Any]) -> Any:
    """Return the group's peak learning rate, or `None` if no scheduler is attached.

    With a scheduler, `lr` itself says little: a warm-up may have set it to 0.
    """
    return group.get("max_lr", group["initial_lr"]) if "initial_lr" in group else None
