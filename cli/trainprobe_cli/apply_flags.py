"""The flags with which `exec` and `launch` change a command's training."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer


def _flag(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Applied to its training loop")


def _switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help, rich_help_panel="Applied to its training loop")


@dataclass(kw_only=True)
class ApplyFlags:
    lr: Annotated[float | None, _flag("RATE", "The peak. It scales the script's schedule.")] = None
    own_lr: Annotated[
        float | None, _flag("RATE", "The script's own peak, if its optimizer is made with another.")
    ] = None
    decay: Annotated[
        str | None, _flag("linear|cosine", "After the warm-up, fall to zero at the last step.")
    ] = None
    warmup: Annotated[int | None, _flag("STEPS", "Rise from zero over this many steps.")] = None
    run_steps: Annotated[int | None, _flag("N", "The run's optimizer steps, in all.")] = None
    start_step: Annotated[
        int | None, _flag("N", "The steps already taken, if the checkpoint does not say.")
    ] = None
    grow_batch: Annotated[
        int | None, _flag("N", "In place of decay, join up to N batches for a step.")
    ] = None
    clip: Annotated[float | None, _flag("NORM", "Clip the gradient's norm to this.")] = None
    weight_decay: Annotated[float | None, _flag("NUMBER", "Exempt groups stay exempt.")] = None
    guard: Annotated[bool, _switch("--guard", "Skip broken steps; go back after a blow-up.")] = (
        False
    )
    watch: Annotated[bool, _switch("--watch", "Record the loss, rate and layers.")] = False
