"""Turns a probe's options class into command-line flags, and the flags' values into a probe."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from trainprobe.examples import EXAMPLES
from trainprobe.options import MAX_SEED, PROBES, Probe
from trainprobe.options.fields import OptionField, fields_of
from trainprobe_cli.flag_groups import set_parameters
from trainprobe_cli.script_flags import ScriptCommand

WorkloadArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="What to probe: a script, a workload (train.py:factory), a whole command "
        f"(-- torchrun train.py), or a built-in example ({', '.join(EXAMPLES)}).",
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=MAX_SEED, metavar="N", help="The random seed.")]
UseCache = Annotated[bool, typer.Option(help="Cache warm-ups and finished trials, and reuse them.")]
_METAVARS = {"integer": "N", "number": "NUMBER", "string": "TEXT"}


def probe_command(kind: str, action: Callable[..., None]) -> Any:
    """Build the subcommand for one kind of probe.

    It calls `action` with the probe. The other parameters of `action` become flags too.
    """
    probe = PROBES[kind]
    fields = fields_of(probe)

    def command(**arguments: Any) -> None:
        given = {field.name: arguments.pop(field.name) for field in fields}
        action(build_probe(probe, given), **arguments)

    action_flags = list(inspect.signature(action).parameters.values())[1:]
    set_parameters(command, action_flags + [_flag(field) for field in fields])
    app = typer.Typer(add_completion=False)
    app.command(
        kind, cls=ScriptCommand, help=(inspect.getdoc(probe) or "").partition("\n\nExample:")[0]
    )(command)
    return typer.main.get_command(app)


def build_probe(probe: type[Probe], flags: dict[str, Any]) -> Probe:
    """Build the probe from the flags' text. Only its options class validates the values."""
    options = {name: value for name, value in flags.items() if value is not None}
    for field in fields_of(probe):
        if field.single and field.many and len(options.get(field.name, ())) == 1:
            [options[field.name]] = options[field.name]
    return probe(**options)


def _flag(field: OptionField) -> inspect.Parameter:
    name = field.name.replace("_", "-")
    is_switch = field.type == "boolean"
    option = typer.Option(
        f"--{name}/--no-{name}" if is_switch else f"--{name}",
        help=field.help + (" Repeatable." if field.many else ""),
        metavar=None if is_switch else "|".join(field.choices) or _METAVARS[field.type],
        show_default=False if field.default is None else str(field.default).lower(),
        rich_help_panel="Starting point" if field.common else "This probe",
    )
    kind = bool if is_switch else list[str] if field.many else str
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
