"""The options for one start of a probed command. They reach it as JSON, in the environment."""

from typing import Literal, NamedTuple

#: A thorough dry run loads every batch, and evaluates the real model.
DryRunMode = Literal["quick", "thorough", "none"]


class StartOptions(NamedTuple):
    socket: str
    #: The id of the probe's process.
    parent: int
    seed: int
    #: The real run's length, if the user gave it.
    steps: int | None
    #: The CPU time that the dry run may take.
    seconds: float
    dry_run: DryRunMode
