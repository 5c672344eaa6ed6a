"""Getting a script ready: `init` and `check`."""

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
    target_of,
)

commands = typer.Typer()


@commands.command()
def init(file: Annotated[Path, typer.Argument(help="A new file.")] = Path("workload.py")) -> None:
    """Write a commented workload file to fill in."""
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
            metavar="FILE", help="train.py, train.py:factory, or a whole command after --."
        ),
    ],
    args: ScriptArguments = None,
    param: Params = None,
    device: Device = "auto",
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
) -> None:
    """Run one step here, and print what was found: shapes, sizes, the real run."""
    from trainprobe.dry_run import dry_run
    from trainprobe.failure import explain
    from trainprobe_cli import output
    from trainprobe_common.params import parse_params

    target = target_of(workload, args, module=module, lr_flag=lr_flag, steps=run_steps)
    sys.argv[1:] = []  # the user's file may read them
    try:
        facts = dry_run(target, parse_params(param), device)
    except (Exception, SystemExit) as error:
        output.show_failure(explain(error))
        raise typer.Exit(1) from None
    for label, fact in facts:
        print(f"{label:<10} {fact}")
