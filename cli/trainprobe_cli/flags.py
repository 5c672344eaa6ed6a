"""From a probe's options class to command-line flags, and back."""

import ast
import inspect
import itertools
import json
import math
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from trainprobe import OptionError
from trainprobe.examples import EXAMPLES
from trainprobe.options import MAX_SEED, PROBES, Probe
from trainprobe.options.fields import OptionField, fields_of

WorkloadArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help=f"A script, train.py:factory, or an example: {', '.join(EXAMPLES)}."
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=MAX_SEED, metavar="N", help="Seeds everything.")]
UseCache = Annotated[bool, typer.Option(help="Reuse and keep warm-ups and finished trials.")]
_LARGEST_GRID = 500
_METAVARS = {"integer": "N", "number": "NUMBER", "string": "TEXT"}


def probe_command(kind: str, action: Callable[..., None]) -> Any:
    """`action` takes the probe first. Its other parameters are the flags that it adds."""
    probe = PROBES[kind]
    fields = fields_of(probe)

    def command(**arguments: Any) -> None:
        given = {field.name: arguments.pop(field.name) for field in fields}
        action(build_probe(probe, given), **arguments)

    own = list(inspect.signature(action).parameters.values())[1:]
    parameters = own + [_flag(field) for field in fields]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app = typer.Typer(add_completion=False)
    app.command(kind, help=inspect.getdoc(probe))(command)
    return typer.main.get_command(app)


def build_probe(probe: type[Probe], flags: dict[str, Any]) -> Probe:
    """Values arrive as text, and the options class alone says what they may be."""
    options = {name: value for name, value in flags.items() if value is not None}
    for field in fields_of(probe):
        if field.single and field.many and len(options.get(field.name, ())) == 1:
            [options[field.name]] = options[field.name]
    return probe(**options)


def parse_params(pairs: list[str] | None) -> dict[str, Any]:
    params = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name.isidentifier():
            raise OptionError(f"`{pair}` is not NAME=VALUE. Write it as in --param width=256.")
        params[name] = parse_value(text)
    return params


def parse_grid(axes: list[str]) -> list[dict[str, Any]]:
    """Each combination of the values in `width=128,256` and the like."""
    values = [
        [parse_params([f"{name}{equals}{value}"]) for value in _split_outside_brackets(text)]
        for name, equals, text in (axis.partition("=") for axis in axes)
    ]
    if (count := math.prod(map(len, values))) > _LARGEST_GRID:
        raise OptionError(
            f"This grid has {count:,} runs, and the limit is {_LARGEST_GRID}. Trim it."
        )
    return [{k: v for part in cell for k, v in part.items()} for cell in itertools.product(*values)]


def _split_outside_brackets(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def parse_value(text: str) -> Any:
    """A JSON or Python literal is read as one, and anything else stays text."""
    for read in (json.loads, ast.literal_eval):
        try:
            value = read(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, float) and not math.isfinite(value):
            return text
        if isinstance(value, tuple) and text.strip().startswith("("):
            return list(value)
        if isinstance(value, bool | int | float | str | list | dict | None):
            return value
    if re.fullmatch(r"\s*[-+]?\d+(,\d+)+\s*", text):
        raise OptionError(
            f"`{text}` could be one number or several. Write a decimal with a point, "
            "and a list in brackets, as in [128,256]."
        )
    return text


def _flag(field: OptionField) -> inspect.Parameter:
    name = field.name.replace("_", "-")
    is_switch = field.type == "boolean"
    option = typer.Option(
        f"--{name}/--no-{name}" if is_switch else f"--{name}",
        help=field.help + (" Repeat the flag for several." if field.many else ""),
        metavar=None if is_switch else "|".join(field.choices) or _METAVARS[field.type],
        show_default=False if field.default is None else str(field.default).lower(),
        rich_help_panel="Starting point" if field.common else "This probe",
    )
    kind = bool if is_switch else list[str] if field.many else str
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
