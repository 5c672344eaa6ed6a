"""From the words after `--`, and the flags about them, to a script."""

import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainprobe_cli.common import as_command
from trainprobe_cli.help import Command

if TYPE_CHECKING:
    from trainprobe import Script


def _about_script(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="For a script", **details)


ScriptArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="A script's own arguments.")
]
IsModule = Annotated[bool, _about_script("-m", help="FILE is a module, as for python -m.")]
LrFlag = Annotated[
    str | None, _about_script(metavar="FLAG", help="The flag that sets its rate, if not found.")
]
RunSteps = Annotated[
    int | None, _about_script(min=1, metavar="N", help="The real run's steps, if not found.")
]


class ScriptCommand(Command):
    """A flag that is unknown here is most likely the script's."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if type(error).__name__ == "NoSuchOption":  # Typer does not export the class
                said = error.format_message()
                ctx.fail(f"{said}. A script's own arguments go after `--`: train.py -- --epochs 3")
            raise


def target_of(
    file: str, args: list[str] | None, *, module: bool, lr_flag: str | None, steps: int | None
) -> "str | Script":
    """A bare file stays a name, since it may have a factory. What is no file begins a command.

    >>> target_of("torchrun", ["-m", "a.b", "-x"], module=False, lr_flag=None, steps=None).args
    ('-x',)
    """
    from trainprobe import OptionError, Script
    from trainprobe.examples import EXAMPLES

    words = list(args or ())
    command = as_command([file, *words])
    is_quoted = isinstance(command, str) and not os.access(file.partition(":")[0], os.F_OK)
    is_file = not is_quoted and (file in EXAMPLES or re.search(r"\.py(:\w+)?$", file))
    is_module = re.fullmatch(r"\w+(\.\w+)*", file) and Path(f"{file.replace('.', '/')}.py").exists()
    if not (module or is_file) and (is_quoted or shutil.which(file) or (words and not is_module)):
        return Script.from_command(command, lr_flag=lr_flag, steps=steps)
    if not (words or module or lr_flag or steps):
        return file
    if not (module or file.endswith(".py")):
        raise OptionError(
            f"`{file}` is not a script's file, so it takes no script's arguments or flags. Give "
            "a factory its arguments with --param, and name a module with -m."
        )
    return Script(file, words, lr_flag=lr_flag, steps=steps)


def name_of(target: "str | Script") -> str:
    return Path(target).name if isinstance(target, str) else target.name
