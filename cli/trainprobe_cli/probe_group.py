"""`run` and `submit` have a subcommand for each probe, made only when it is asked for."""

import itertools
from typing import Any

import typer

from trainprobe_cli.help import Group

_TAKE_A_NAME = ("--name", "--project", "--tag", "--queue")


def probe_group(verb: str) -> typer.Typer:
    class ProbeGroup(Group):
        def list_commands(self, ctx: Any) -> list[str]:
            from trainprobe.options import PROBES

            return list(PROBES)

        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            """With no probe named, the default one is meant."""
            from trainprobe.examples import EXAMPLES
            from trainprobe.options import DEFAULT_KIND, PROBES

            first = args[0] if args else "--help"
            if first.startswith("-") and first not in ctx.help_option_names:
                # Flags may come before the probe's name.
                pairs = enumerate(itertools.pairwise(itertools.takewhile("--".__ne__, args)), 1)
                at = next((i for i, (a, b) in pairs if b in PROBES and a not in _TAKE_A_NAME), 0)
                args = [args[at], *args[:at], *args[at + 1 :]] if at else [DEFAULT_KIND, *args]
            elif first in EXAMPLES or "." in first or "/" in first:
                args = [DEFAULT_KIND, *args]
            return super().parse_args(ctx, args)

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            from trainprobe.errors import suggest
            from trainprobe.options import PROBES
            from trainprobe_cli.flags import probe_command

            if cmd_name not in PROBES:
                if ctx.resilient_parsing:  # the shell asks for completions
                    return None
                ctx.fail(f"There is no probe `{cmd_name}`. {suggest(cmd_name, PROBES)}")
            if verb == "run":
                from trainprobe_cli.local import run

                return probe_command(cmd_name, run)
            from trainprobe_cli.submit import submit

            return probe_command(cmd_name, submit)

    return typer.Typer(
        cls=ProbeGroup,
        no_args_is_help=True,
        subcommand_metavar="[PROBE] [FLAGS] (FILE [-- ARGS] | -- COMMAND)",
    )
