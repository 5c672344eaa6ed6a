"""Tidies `--help`, where Typer would show `<bool>` for a switch and `(3)` for a default."""

import ast
import importlib.util
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

_METAVARS = {"str": "TEXT", "int": "N", "float": "NUMBER", "path": "PATH"}


class TidyCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (param for param in self.params if isinstance(param, TyperArgument))
        return ["[OPTIONS]", *map(_usage_name, arguments)]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _tidy_params(self.get_params(ctx), ctx)
        super().format_help(ctx, formatter)


class TidyGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _tidy_params(self.get_params(ctx), ctx)
        super().format_help(ctx, formatter)
        if ctx.parent is None:
            _print_probes()


def tidy_all(app: typer.Typer) -> None:
    """Give every command and group under `app` the tidy help."""
    for command in app.registered_commands:
        if command.cls is TyperCommand:
            command.cls = TidyCommand
    for group in app.registered_groups:
        if inner := group.typer_instance:
            if not isinstance(inner.info.cls, type):
                inner.info.cls = TidyGroup
            tidy_all(inner)


def probe_summaries() -> dict[str, str]:
    """Return each probe's first docstring line, by kind.

    The source is parsed, because importing it would make `--help` about three times slower.
    """
    spec = importlib.util.find_spec("trainprobe")
    files = Path(spec.origin).parent.glob("options/*.py") if spec and spec.origin else ()
    return {
        file.stem.replace("_", "-"): (ast.get_docstring(node) or "").partition("\n")[0]
        for file in sorted(files)
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef) and "Probe" in map(ast.unparse, node.bases)
    }


def _print_probes() -> None:
    from rich.console import Console
    from rich.panel import Panel
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold cyan", no_wrap=True)
    for kind, summary in probe_summaries().items():
        table.add_row(kind, summary)
    title = "Probes: trainprobe run PROBE FILE. The default is checkup"
    Console().print(Panel(table, title=title, title_align="left", border_style="dim"))


def _usage_name(argument: Any) -> str:
    name: str = argument.metavar or argument.name.upper()
    if name.startswith("["):
        return name
    name += "..." * (argument.nargs != 1 and not name.endswith("..."))
    return name if argument.required else f"[{name}]"


def _tidy_params(params: list[Any], ctx: Any) -> None:
    for param in params:
        if isinstance(param, TyperArgument):
            param.metavar = param.metavar or param.name.upper()
            param.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        elif param.is_flag:
            param.metavar = ""
        elif param.metavar is None:
            kind = param.display_type(ctx).strip("<>").removeprefix("list[").removesuffix("]")
            param.metavar = _METAVARS.get(kind.removesuffix(" range"), kind)
        if isinstance(param.show_default, str):
            default = param.show_default.removesuffix(".0")
            param.help, param.show_default = f"{param.help} [dim]\\[default: {default}][/]", False
        elif param.default == "":
            param.show_default = False
