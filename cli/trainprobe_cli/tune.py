"""`trainprobe tune`: a study on the workers, of a workload, a script or any command."""

import itertools
import re
import shutil
from typing import Annotated, Any

import typer

from trainprobe_cli.common import Params, as_command, connect
from trainprobe_cli.job_flags import JobFlags, given, with_job_flags
from trainprobe_cli.script_flags import IsModule, LrFlag, RunSteps, ScriptCommand, target_of

commands = typer.Typer()
_FOR_A_COMMAND = ("minimize", "maximize", "own", "stop_early", "watch")
_FOR_A_FILE = ("param", "lr_flag", "run_steps")


def _about_command(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel="By a metric", **details)


class _TuneCommand(ScriptCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A second setting after one flag would pass for the script's or the command's word."""
        ours = list(itertools.takewhile("--".__ne__, args))
        for flag, word in zip(ours, ours[2:], strict=False):
            if flag in ("--space", "--own") and re.match(r"\w[\w.-]*=", word):
                ctx.fail(f"Write {flag} before each setting, as in {flag} {word}")
        return super().parse_args(ctx, args)


@commands.command(cls=_TuneCommand)
@with_job_flags
def tune(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE [-- ARGS] | -- COMMAND",
            help="A script, workload or command. With a metric, a {name} may mark each setting.",
        ),
    ] = None,
    space: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUES",
            help="As in dropout=0..0.3, lr=log:1e-5..1e-2 or activation=relu,gelu. Repeat it for "
            "each setting. Left out: the rate, weight decay and warm-up.",
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="RUNS", help="The total cost, in full runs. By default 5, or 20 for a command."
        ),
    ] = None,
    study: Annotated[
        str | None,
        typer.Option("--continue", metavar="RUN", help="Go on with this study, up to --budget."),
    ] = None,
    param: Params = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Seeds everything.")] = None,
    minimize: Annotated[
        str | None, _about_command(metavar="METRIC", help="The logged metric to make smallest.")
    ] = None,
    maximize: Annotated[
        str | None, _about_command(metavar="METRIC", help="The logged metric to make largest.")
    ] = None,
    own: Annotated[
        list[str] | None, _about_command(metavar="NAME=VALUE", help="Your setting, to be beaten.")
    ] = None,
    stop_early: Annotated[
        bool, _about_command("--stop-early", help="Stop trials that fall behind the median.")
    ] = False,
    watch: Annotated[
        bool, _about_command("--watch", help="Record the loss of any torch script.")
    ] = False,
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
    *,
    job: JobFlags,
) -> None:
    """Find the best of any settings, on the workers. With no server, use `run tune`."""
    flags = given(locals() | vars(job) | dict.fromkeys(["job", "detach", "as_json"]))
    from trainprobe import Tune
    from trainprobe.workloads.script import as_script
    from trainprobe_cli import output
    from trainprobe_cli.dry_run import list_upload
    from trainprobe_cli.follow import announce
    from trainprobe_common.params import parse_params

    _check(flags)
    target, has_metric = None, minimize or maximize
    is_file = words and words[0].endswith(".py") and not shutil.which(words[0])
    if words and (not has_metric or module or is_file):
        target = target_of(words[0], words[1:], module=module, lr_flag=lr_flag, steps=run_steps)
    if has_metric and isinstance(target, str) and (target := as_script(target)) is None:
        raise typer.BadParameter("A workload is judged by its `score`. Leave out the metric.")
    if job.dry_run:
        return list_upload(target)
    details = job.details | {
        k: flags[k] for k in flags.keys() & {"seed", "budget", *_FOR_A_COMMAND}
    }
    if own:
        details["own"] = _own_settings(own)
    with connect() as client:
        if study:
            run = client.continue_study(study, budget)
        elif has_metric or target is None:
            run = client.tune(
                target or as_command(words or []), space or [], say=output.say, **details
            )
        else:
            probe = Tune(**given({"space": space, "budget": details.pop("budget", None)}))
            params, code = parse_params(param), client.upload(target, output.say)
            run = client.submit(code, probe, params=params, **details)
        return announce(client, run, detach=job.detach, as_json=job.as_json)


def _check(flags: dict[str, Any]) -> None:
    has_metric = "minimize" in flags or "maximize" in flags
    if "study" in flags:
        wrong, why = flags.keys() - {"study", "budget"}, "--continue takes only --budget"
    elif "words" not in flags:
        raise typer.BadParameter("Name a script or a workload, as in `trainprobe tune train.py`.")
    elif has_metric:
        wrong, why = (
            flags.keys() & _FOR_A_FILE,
            "With a metric, a script takes only its own arguments",
        )
    elif any(
        f"{{{entry.partition('=')[0]}}}" in " ".join(flags["words"])
        for entry in flags.get("space", ())
    ):
        raise typer.BadParameter(
            "To tune a command, name its metric with --minimize or --maximize."
        )
    else:
        wrong, why = (
            flags.keys() & _FOR_A_COMMAND,
            "With no --minimize or --maximize, this is a probe",
        )
    if wrong:
        flag = {"words": "a file or a command", "module": "-m"}.get(first := min(wrong))
        raise typer.BadParameter(f"{why}. Leave out {flag or '--' + first.replace('_', '-')}.")


def _own_settings(pairs: list[str]) -> dict[str, Any]:
    from trainprobe.tuning.space import read_value

    if bare := [pair for pair in pairs if "=" not in pair]:
        raise typer.BadParameter(f"--own {bare[0]} is not NAME=VALUE. Write it as in lr=1e-3.")
    split = (pair.split("=", 1) for pair in pairs)
    try:
        return {name.strip(): read_value(value.strip()) for name, value in split}
    except ValueError as error:
        raise typer.BadParameter(f"A value of --own {error}.") from None
