"""`trainprobe tune`: run a study of a workload, a script or any command on the workers."""

import itertools
import re
import shutil
from typing import Annotated, Any

import typer

from trainprobe_cli.common import Params, connect, words_or_text
from trainprobe_cli.flag_groups import drop_unset
from trainprobe_cli.job_flags import JobFlags, with_job_flags
from trainprobe_cli.script_flags import IsModule, LrFlag, RunSteps, ScriptCommand, parse_target

commands = typer.Typer()
_METRIC_FLAGS = ("minimize", "maximize", "own", "stop_early", "watch")
_PROBE_FLAGS = ("param", "lr_flag", "run_steps")


def _metric_option(*names: str, **options: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Tuning by a logged metric", **options)


class _TuneCommand(ScriptCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject `--space a=1,2 b=3,4`, whose second setting would be passed to the script."""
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
            help="The script, workload or command to tune. With --minimize or --maximize, write "
            "{name} in a command where that setting's value goes.",
        ),
    ] = None,
    space: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUES",
            help="A setting and its values, such as dropout=0..0.3, lr=log:1e-5..1e-2 or "
            "activation=relu,gelu. Repeatable. By default, the learning rate, weight decay and "
            "warm-up are tuned.",
        ),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="RUNS", help="The total cost, in full runs. By default 5, or 20 with a metric."
        ),
    ] = None,
    study: Annotated[
        str | None,
        typer.Option(
            "--continue", metavar="RUN", help="Continue this study, up to a total of --budget."
        ),
    ] = None,
    param: Params = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The random seed.")] = None,
    minimize: Annotated[
        str | None, _metric_option(metavar="METRIC", help="The logged metric to minimize.")
    ] = None,
    maximize: Annotated[
        str | None, _metric_option(metavar="METRIC", help="The logged metric to maximize.")
    ] = None,
    own: Annotated[
        list[str] | None,
        _metric_option(
            metavar="NAME=VALUE",
            help="Your current value of a setting: the baseline to beat. Repeatable.",
        ),
    ] = None,
    stop_early: Annotated[
        bool, _metric_option("--stop-early", help="Stop trials that fall behind the median.")
    ] = False,
    watch: Annotated[
        bool,
        _metric_option("--watch", help="Record a PyTorch script's training loss as watch/loss."),
    ] = False,
    module: IsModule = False,
    lr_flag: LrFlag = None,
    run_steps: RunSteps = None,
    *,
    job: JobFlags,
) -> None:
    """Tune hyperparameters on the workers. To tune with no server, use `run tune`."""
    flags = drop_unset(locals() | vars(job) | dict.fromkeys(["job", "detach", "as_json"]))
    from trainprobe import Tune
    from trainprobe.workloads.script import as_script
    from trainprobe_cli import output
    from trainprobe_cli.dry_run import list_upload
    from trainprobe_cli.follow import follow_or_detach
    from trainprobe_common.params import parse_params

    _check_flags(flags)
    target, has_metric = None, minimize or maximize
    is_file = words and words[0].endswith(".py") and not shutil.which(words[0])
    if words and (not has_metric or module or is_file):
        target = parse_target(words[0], words[1:], module=module, lr_flag=lr_flag, steps=run_steps)
    if has_metric and isinstance(target, str) and (target := as_script(target)) is None:
        raise typer.BadParameter(
            "A workload is scored by its `score` or its loss. Leave out --minimize or --maximize."
        )
    if job.dry_run:
        return list_upload(target)
    fields = job.request_fields | {
        k: flags[k] for k in flags.keys() & {"seed", "budget", *_METRIC_FLAGS}
    }
    if own:
        fields["own"] = _parse_baseline(own)
    with connect() as client:
        if study:
            run = client.continue_study(study, budget)
        elif has_metric or target is None:
            run = client.tune(
                target or words_or_text(words or []), space or [], say=output.log, **fields
            )
        else:
            probe = Tune(**drop_unset({"space": space, "budget": fields.pop("budget", None)}))
            params, code = parse_params(param), client.upload(target, output.log)
            run = client.submit(code, probe, params=params, **fields)
        return follow_or_detach(client, run, detach=job.detach, as_json=job.as_json)


def _check_flags(flags: dict[str, Any]) -> None:
    """Raise if the flags that were given do not belong together."""
    if "study" in flags:
        wrong, reason = flags.keys() - {"study", "budget"}, "--continue takes only --budget"
    elif "words" not in flags:
        raise typer.BadParameter("Name a script or a workload, as in `trainprobe tune train.py`.")
    elif "minimize" in flags or "maximize" in flags:
        wrong = flags.keys() & _PROBE_FLAGS
        reason = "With a metric, a script takes only the arguments after --"
    else:
        names = (entry.partition("=")[0] for entry in flags.get("space", ()))
        if any(f"{{{name}}}" in " ".join(flags["words"]) for name in names):
            raise typer.BadParameter(
                "To tune a command, name its metric with --minimize or --maximize."
            )
        wrong = flags.keys() & _METRIC_FLAGS
        reason = "Some flags apply only with --minimize or --maximize"
    if wrong:
        name = min(wrong)
        special = {"words": "the file or command", "module": "-m"}
        flag = special.get(name, f"--{name.replace('_', '-')}")
        raise typer.BadParameter(f"{reason}. Leave out {flag}.")


def _parse_baseline(pairs: list[str]) -> dict[str, Any]:
    from trainprobe.tuning.space import read_value

    if bare := [pair for pair in pairs if "=" not in pair]:
        raise typer.BadParameter(f"--own {bare[0]} is not NAME=VALUE. Write it as in lr=1e-3.")
    split = (pair.split("=", 1) for pair in pairs)
    try:
        return {name.strip(): read_value(value.strip()) for name, value in split}
    except ValueError as error:
        raise typer.BadParameter(f"A value of --own {error}.") from None
