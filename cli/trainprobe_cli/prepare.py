"""`trainprobe init` and `trainprobe check`: get a script or a workload ready to probe."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from trainprobe_cli.common import Device, Params
from trainprobe_cli.script_flags import (
    IsModule,
    LrFlag,
    RunSteps,
    ScriptArguments,
    ScriptCommand,
    parse_target,
)

commands = typer.Typer()


@commands.command()
def init(
    file: Annotated[Path, typer.Argument(help="The file to create.")] = Path("workload.py"),
) -> None:
    """Create a workload file from a commented template."""
    from trainprobe import OptionError

    try:
        with file.open("x") as new:
            new.write((Path(__file__).parent / "workload.py.txt").read_text())
    except FileExistsError:
        raise OptionError(
            f"{file} exists already, and was left alone. Name another file."
        ) from None
    print(f"Wrote {file}. Put your model and data in it, then run: trainprobe check {file}")


@commands.command(cls=ScriptCommand)
def check(
    workload: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A script, a workload (train.py:factory), or a whole command after --.",
        ),
    ],
    args: ScriptArguments = None,
    param: Params = None,
    device: Device = "auto",
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
) -> None:
    """Run one training step here, and print the shapes, sizes and run length that were found."""
    from trainprobe.check import check_target
    from trainprobe.failure import explain
    from trainprobe_cli import output
    from trainprobe_common.params import parse_params

    target = parse_target(workload, args, module=module, lr_flag=lr_flag, steps=run_steps)
    sys.argv[1:] = []  # the user's file may call parse_args, and must not see our arguments
    try:
        facts = check_target(target, parse_params(param), device)
    except (Exception, SystemExit) as error:
        output.show_failure(explain(error))
        raise typer.Exit(1) from None
    for label, fact in facts:
        print(f"{label:<10} {fact}")
