"""The real run: `launch` queues a command with the project's code, and `exec` runs it here."""

import os
import signal
from typing import Annotated

import typer

from trainprobe_cli.apply_flags import ApplyFlags
from trainprobe_cli.common import Project, RunName, as_command, connect
from trainprobe_cli.job_flags import JobFlags, given, with_flags, with_job_flags

commands = typer.Typer()


@commands.command("exec", context_settings={"allow_interspersed_args": False})
@with_flags("apply", ApplyFlags)
def execute(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="As in: python train.py")
    ],
    name: RunName = None,
    project: Project = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A tag for the run.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="RUN", help="The checkup that advised these settings.")
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Add to this run, and begin no new one.")
    ] = None,
    *,
    apply: ApplyFlags,
) -> None:
    """Run a command here as a tracked run, with new settings and a guard. It needs no server."""
    from trainprobe.workloads.script import split_words
    from trainprobe_common.schemas import Overrides, checked
    from trainprobe_worker.launched import local

    words = split_words(text) if isinstance(text := as_command(command), str) else text
    labels = {"name": name, "project": project, "tags": tag, "recipe": recipe, "resume": resume}
    status = local.execute(words, checked(Overrides, given(vars(apply))), given(labels))
    if status < 0:  # the shell must see the same signal, as to leave a loop on Ctrl-C
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status if status >= 0 else 128 - status)


@commands.command(context_settings={"allow_interspersed_args": False})
@with_flags("apply", ApplyFlags)
@with_job_flags
def launch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="As in: python train.py")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Launch the command that this checkup advised."),
    ] = None,
    stop_on_divergence: Annotated[
        bool, typer.Option("--stop-on-divergence", help="Cancel it if its loss stays diverged.")
    ] = False,
    *,
    apply: ApplyFlags,
    job: JobFlags,
) -> None:
    """Run a command, such as the real training, on a worker, and keep what it writes."""
    if not (command or recipe):
        raise typer.BadParameter("Give a command, as in `launch -- python train.py`, or --recipe.")
    from trainprobe_cli import output
    from trainprobe_cli.dry_run import list_upload
    from trainprobe_cli.follow import announce

    if job.dry_run and recipe:
        return output.say(f"Run {recipe} has the code, so nothing would be uploaded.")
    if job.dry_run:
        return list_upload(None)
    options = vars(apply) | {"stop_on_divergence": stop_on_divergence}
    with connect() as client:
        words, details = as_command(command or []), given(options) | job.details
        run = client.launch(words, recipe=recipe, say=output.say, **details)
        return announce(client, run, detach=job.detach, as_json=job.as_json)
