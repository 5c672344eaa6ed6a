"""`run` and `submit` have a subcommand for each probe, made only when it is asked for."""

import itertools
from typing import Any

import typer

from trainprobe_cli.help import Group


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
                # Flags may come first. A probe's name is then the word before the workload.
                pairs = itertools.pairwise(itertools.takewhile("--".__ne__, args))
                kind = next((a for a, b in pairs if a in PROBES and not b.startswith("-")), None)
                args = [kind or DEFAULT_KIND, *args]
                if kind:
                    del args[args.index(kind, 1)]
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
        cls=ProbeGroup, no_args_is_help=True, subcommand_metavar="[PROBE] FILE [FLAGS] [-- ARGS]"
    )
