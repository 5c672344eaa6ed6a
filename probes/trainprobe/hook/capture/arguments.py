"""Record the script's arguments as params, once argparse, Click, Typer or Hydra has parsed them."""

import os
import sys
import sysconfig
from collections.abc import Callable, Mapping
from typing import Any

from ..patching import wrap
from .tapping import listen, tap


def install_argparse() -> None:
    wrap("argparse:ArgumentParser.parse_known_args", _parse_known_args)


def install_click(module: str) -> None:
    tap(f"{module}:Command.invoke", lambda _, ctx: _record(ctx.params), before=True)


def install_hydra() -> None:
    tap("hydra.core.utils:run_job", _record_hydra, before=True)


def _parse_known_args(
    real: Callable[..., Any], parser: Any, args: Any = None, namespace: Any = None
) -> Any:
    if args == [] and sys.argv[1:]:  # this call only asks for the defaults
        return real(parser, args, namespace)
    return listen("argparse", lambda: real(parser, args, namespace), lambda r: _record(vars(r[0])))


def _record_hydra(*_: Any, config: Any, **__: Any) -> None:
    settings = sys.modules["omegaconf"].OmegaConf.to_container(config)
    _record({name: value for name, value in settings.items() if name != "hydra"})


def _record(arguments: Mapping[str, Any]) -> None:
    if _is_user_script() and "hydra_help" not in arguments:  # Hydra has a parser of its own
        from . import recording  # many programs import argparse, and most need none of this

        values = {name: value for name, value in arguments.items() if not callable(value)}
        recording.source("arguments").configure(values)


def _is_user_script() -> bool:
    """Return whether `__main__` is a user's script, not an installed program such as torchrun."""
    file = os.path.realpath(getattr(sys.modules["__main__"], "__file__", None) or sys.executable)
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")]
    is_installed = file.startswith(tuple(os.path.realpath(each) + os.sep for each in folders))
    return file.endswith(".py") and not is_installed and f"-packages{os.sep}" not in file
