"""What a probe asks of one start of its command. It comes in a variable, as JSON."""

from typing import Literal, NamedTuple


class Order(NamedTuple):
    socket: str
    #: The probe's own process.
    parent: int
    seed: int
    #: The real run's length, if the user gave it.
    steps: int | None
    #: The CPU time that the dry run may take.
    seconds: float
    #: A thorough one loads every batch, and evaluates with the real model.
    dry_run: Literal["quick", "thorough", "none"]
