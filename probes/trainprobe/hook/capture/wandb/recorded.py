"""Start a wandb run inside a command that trainprobe has started."""

import sys
from typing import Any

from .. import recording
from .run import Run


def start(options: dict[str, Any]) -> Run:
    """Create the run. If this process has used its id before, its steps continue from there."""
    source = recording.source("wandb", options["id"])
    step = options.get("starting_step") or source.next_step or None
    run = Run(source, step=step, id=options["id"])
    source.configure(project=options["project"])
    run.config.update(options["config"])

    def flush() -> None:
        if not run.is_finished:  # after an uncaught exception, a file may be half written
            run.flush(files=not hasattr(sys, "last_value"))

    recording.at_exit(flush)
    return run
