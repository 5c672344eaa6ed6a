"""Assembles the commands, and turns expected errors into a message and exit status 1."""

import sys
from typing import Annotated

import typer

from trainprobe_cli import (
    access,
    alerts,
    cache,
    database,
    doctor,
    files,
    help,
    importing,
    launch,
    prepare,
    runs,
    service,
    slots,
    tune,
)
from trainprobe_cli.probe_group import probe_group

app = typer.Typer(
    help="Probe a PyTorch training script for better settings, then tune, launch and track it.",
    no_args_is_help=True,
    cls=help.TidyGroup,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(requested: bool) -> None:
    if requested:
        from trainprobe import __version__

        print(f"trainprobe {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


for name, purpose in {
    "run": "Run a probe in this process, with no server.",
    "submit": "Queue a probe on the server's workers, and follow it.",
}.items():
    app.add_typer(probe_group(name), name=name, help=purpose, rich_help_panel="Probe")
app.add_typer(cache.commands, name="cache", rich_help_panel="Probe")
app.add_typer(slots.commands, name="slots", rich_help_panel="Service")
app.add_typer(alerts.commands, name="alerts", rich_help_panel="Service")
_PANELS = {
    prepare: "Probe",
    tune: "Probe",
    launch: "Runs",
    runs: "Runs",
    files: "Runs",
    importing: "Runs",
    service: "Service",
    doctor: "Service",
    database: "Service",
    access: "Access",
}
for module, panel in _PANELS.items():
    for command in module.commands.registered_commands:
        command.rich_help_panel = panel
    app.add_typer(module.commands)
help.tidy_all(app)


def main() -> None:
    try:
        app(prog_name="trainprobe")
    except Exception as error:
        from trainprobe import ProbeError
        from trainprobe_cli.output import fail

        if not isinstance(error, ProbeError | OSError):
            raise
        fail(str(error))
        sys.exit(1)
