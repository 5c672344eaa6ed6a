"""The types that `Client` takes and gives."""

from trainprobe_common.schemas import (
    Code,
    Console,
    Run,
    RunPage,
    StateChanged,
    StreamEvent,
    Terms,
    new_run_id,
)

__all__ = [
    "Code",
    "Console",
    "Run",
    "RunPage",
    "StateChanged",
    "StreamEvent",
    "Terms",
    "new_run_id",
]
