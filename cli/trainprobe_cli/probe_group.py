"""`run` and `submit` have a subcommand for each probe, which is built only when it is needed."""

import itertools
from typing import Any

import typer

from trainprobe_cli.help import TidyGroup

# The value of one of these may happen to be a probe's name.
_FREE_TEXT_FLAGS = ("--name", "--project", "--tag", "--queue")


def _move_probe_first(args: list[str]) -> list[str]:
    """Move the probe's name before the flags. If none is named, insert the default probe."""
    from trainprobe.options import DEFAULT_KIND, PROBES

    ours = itertools.takewhile("--".__ne__, args)
    for index, (previous, word) in enumerate(itertools.pairwise(ours), start=1):
        if word in PROBES and previous not in _FREE_TEXT_FLAGS:
            return [word, *args[:index], *args[index + 1 :]]
    return [DEFAULT_KIND, *args]


def probe_group(verb: str) -> typer.Typer:
    class ProbeGroup(TidyGroup):
        def list_commands(self, ctx: Any) -> list[str]:
            from trainprobe.options import PROBES

            return list(PROBES)

        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            from trainprobe.examples import EXAMPLES
            from trainprobe.options import DEFAULT_KIND

            first = args[0] if args else "--help"
            if first.startswith("-") and first not in ctx.help_option_names:
                args = _move_probe_first(args)
            elif first in EXAMPLES or "." in first or "/" in first:
                args = [DEFAULT_KIND, *args]
            return super().parse_args(ctx, args)

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            from trainprobe.errors import suggest
            from trainprobe.options import PROBES
            from trainprobe_cli.probe_flags import probe_command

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
