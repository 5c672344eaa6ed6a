"""What training has cost so far, and what it met in the data."""

from dataclasses import dataclass, field, replace
from typing import Any

_COUNTERS = ("steps", "trained_examples", "evaluated_examples")


@dataclass
class Usage:
    steps: int = 0
    trained_examples: int = 0
    evaluated_examples: int = 0
    #: Positions in the stream of the batches that were passed over for holding NaN or infinity.
    bad_batches: set[int] = field(default_factory=set)
    #: And of those that gave no loss to learn from, as when every label is masked.
    empty_batches: set[int] = field(default_factory=set)
    #: The length of a stream that ended for good, and was repeated.
    ran_out_after: int | None = None
    #: Whether the loss could be had only in training mode.
    evaluated_in_training_mode: bool = False

    @property
    def work(self) -> float:
        """In examples trained. A forward pass alone is a third of the work."""
        return self.trained_examples + self.evaluated_examples / 3

    def forget_bad_batches(self) -> None:
        self.bad_batches.clear()

    def copy(self) -> "Usage":
        return replace(self)

    def since(self, before: "Usage") -> dict[str, Any]:
        """What was added, as JSON data for the cache."""
        added = {name: getattr(self, name) - getattr(before, name) for name in _COUNTERS}
        return added | {
            "bad_batches": sorted(self.bad_batches),
            "empty_batches": sorted(self.empty_batches),
            "ran_out_after": self.ran_out_after,
            "evaluated_in_training_mode": self.evaluated_in_training_mode,
        }

    def add(self, added: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, getattr(self, name) + added[name])
        self.bad_batches.update(added["bad_batches"])
        self.empty_batches.update(added["empty_batches"])
        self.ran_out_after = self.ran_out_after or added["ran_out_after"]
        self.evaluated_in_training_mode |= added["evaluated_in_training_mode"]
