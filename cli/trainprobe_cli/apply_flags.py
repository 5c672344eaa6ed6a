"""The flags with which `exec` and `launch` change a command's training."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

_PANEL = "Changes to the training loop"


def _flag(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=_PANEL)


def _switch(name: str, help: str) -> Any:
    return typer.Option(name, help=help, rich_help_panel=_PANEL)


@dataclass(kw_only=True)
class ApplyFlags:
    lr: Annotated[
        float | None, _flag("LR", "The peak learning rate. The script's schedule is scaled to it.")
    ] = None
    own_lr: Annotated[
        float | None,
        _flag(
            "LR", "The script's peak learning rate, if its optimizer is created with another value."
        ),
    ] = None
    decay: Annotated[
        str | None,
        _flag(
            "linear|cosine", "After the warm-up, decay the learning rate to zero at the last step."
        ),
    ] = None
    warmup: Annotated[
        int | None, _flag("STEPS", "Warm the learning rate up from zero over this many steps.")
    ] = None
    run_steps: Annotated[int | None, _flag("N", "The total number of optimizer steps.")] = None
    start_step: Annotated[
        int | None,
        _flag(
            "N", "When resuming: the steps already taken, if the checkpoint does not record them."
        ),
    ] = None
    grow_batch: Annotated[
        int | None,
        _flag("N", "Instead of decaying the learning rate, accumulate up to N batches per step."),
    ] = None
    clip: Annotated[float | None, _flag("NORM", "Clip the gradient norm to this value.")] = None
    weight_decay: Annotated[
        float | None,
        _flag("NUMBER", "The weight decay. Parameter groups that are exempt from it stay exempt."),
    ] = None
    guard: Annotated[
        bool, _switch("--guard", "Skip broken steps, and roll back if the loss diverges.")
    ] = False
    watch: Annotated[
        bool, _switch("--watch", "Record the loss, the learning rate and layer statistics.")
    ] = False
