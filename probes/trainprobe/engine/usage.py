"""The cost of training so far, and the problems that it found in the data."""

from dataclasses import dataclass, field, replace
from typing import Any

_COUNTERS = ("steps", "trained_examples", "evaluated_examples")


@dataclass
class Usage:
    steps: int = 0
    trained_examples: int = 0
    evaluated_examples: int = 0
    #: Positions in the stream of the batches that were skipped for holding NaN or infinity.
    bad_batches: set[int] = field(default_factory=set)
    #: Positions of the batches that gave no loss, as when every label is masked.
    empty_batches: set[int] = field(default_factory=set)
    #: The length of a stream that could not be restarted, and so was replayed.
    ran_out_after: int | None = None
    #: Whether the loss could be computed only in training mode.
    evaluated_in_training_mode: bool = False

    @property
    def work(self) -> float:
        """The cost in trained examples. An example that is only evaluated counts as a third."""
        return self.trained_examples + self.evaluated_examples / 3

    def forget_bad_batches(self) -> None:
        self.bad_batches.clear()

    def copy(self) -> "Usage":
        return replace(self)

    def since(self, before: "Usage") -> dict[str, Any]:
        """Return what was added since `before`, as JSON data for the cache."""
        added = {name: getattr(self, name) - getattr(before, name) for name in _COUNTERS}
        return added | {
            "bad_batches": sorted(self.bad_batches),
            "empty_batches": sorted(self.empty_batches),
            "ran_out_after": self.ran_out_after,
            "evaluated_in_training_mode": self.evaluated_in_training_mode,
        }

    def add(self, added: dict[str, Any]) -> None:
        """Add the result of `since`."""
        for name in _COUNTERS:
            setattr(self, name, getattr(self, name) + added[name])
        self.bad_batches.update(added["bad_batches"])
        self.empty_batches.update(added["empty_batches"])
        self.ran_out_after = self.ran_out_after or added["ran_out_after"]
        self.evaluated_in_training_mode |= added["evaluated_in_training_mode"]
