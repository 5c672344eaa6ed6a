"""The flags for probing a script, and the parsing of a command line into what to probe."""

import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainprobe_cli.common import words_or_text
from trainprobe_cli.help import TidyCommand

if TYPE_CHECKING:
    from trainprobe import Script


def _script_option(*names: str, **options: Any) -> Any:
    return typer.Option(*names, rich_help_panel="For a script", **options)


ScriptArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="Arguments to pass to the script.")
]
IsModule = Annotated[
    bool, _script_option("-m", help="Treat FILE as a module name, as python -m does.")
]
LrFlag = Annotated[
    str | None,
    _script_option(metavar="FLAG", help="The script's learning rate flag, if it is not detected."),
]
RunSteps = Annotated[
    int | None,
    _script_option(
        min=1, metavar="N", help="The real run's optimizer steps, if they are not detected."
    ),
]


class ScriptCommand(TidyCommand):
    """Adds a hint to the error for an unknown flag, which is most likely meant for the script."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if type(error).__name__ == "NoSuchOption":  # Typer does not export the class
                message = error.format_message()
                ctx.fail(
                    f"{message}. A script's own arguments go after `--`: train.py -- --epochs 3"
                )
            raise


def parse_target(
    file: str, args: list[str] | None, *, module: bool, lr_flag: str | None, steps: int | None
) -> "str | Script":
    """Return what to probe.

    A file with no arguments is returned as its name, since it may hold a factory. A first word
    that is not a Python file starts a command.

    >>> parse_target("torchrun", ["-m", "a.b", "-x"], module=False, lr_flag=None, steps=None).args
    ('-x',)
    """
    from trainprobe import OptionError, Script
    from trainprobe.examples import EXAMPLES

    words = list(args or ())
    command = words_or_text([file, *words])
    is_quoted = isinstance(command, str) and not os.access(file.partition(":")[0], os.F_OK)
    is_file = not is_quoted and (file in EXAMPLES or re.search(r"\.py(:\w+)?$", file))
    is_module = re.fullmatch(r"\w+(\.\w+)*", file) and Path(f"{file.replace('.', '/')}.py").exists()
    if not (module or is_file) and (is_quoted or shutil.which(file) or (words and not is_module)):
        return Script.from_command(command, lr_flag=lr_flag, steps=steps)
    if not (words or module or lr_flag or steps):
        return file
    if not (module or file.endswith(".py")):
        raise OptionError(
            f"`{file}` is not a script, so it cannot take a script's arguments or flags. Pass "
            "a factory's arguments with --param, and name a module with -m."
        )
    return Script(file, words, lr_flag=lr_flag, steps=steps)


def default_run_name(target: "str | Script") -> str:
    return Path(target).name if isinstance(target, str) else target.name
