"""The real run: `launch` queues a command with the project's code, and `exec` runs it here."""

import os
import signal
from typing import Annotated

import typer

from trainprobe_cli.apply_flags import ApplyFlags
from trainprobe_cli.common import Project, RunName, Tags, connect, words_or_text
from trainprobe_cli.flag_groups import drop_unset, with_flags
from trainprobe_cli.job_flags import JobFlags, with_job_flags

commands = typer.Typer()


@commands.command("exec", context_settings={"allow_interspersed_args": False})
@with_flags("apply", ApplyFlags)
def execute(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="-- COMMAND...", help="The command to run, such as: python train.py"
        ),
    ],
    name: RunName = None,
    project: Project = None,
    tag: Tags = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Link the run to the checkup that advised its settings."),
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Continue this run instead of starting a new one."),
    ] = None,
    *,
    apply: ApplyFlags,
) -> None:
    """Run a training command here and track it, optionally with new settings. Needs no server."""
    from trainprobe.workloads.script import split_words
    from trainprobe_common.schemas import Overrides, checked
    from trainprobe_worker.launched import local

    words = split_words(text) if isinstance(text := words_or_text(command), str) else text
    labels = {"name": name, "project": project, "tags": tag, "recipe": recipe, "resume": resume}
    status = local.execute(words, checked(Overrides, drop_unset(vars(apply))), drop_unset(labels))
    if status < 0:  # die of the same signal, so that Ctrl-C also ends a shell loop around us
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status if status >= 0 else 128 - status)


@commands.command(context_settings={"allow_interspersed_args": False})
@with_flags("apply", ApplyFlags)
@with_job_flags
def launch(
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- COMMAND...", help="The command to run, such as: python train.py"
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Launch the command that this checkup or study advised."),
    ] = None,
    stop_on_divergence: Annotated[
        bool,
        typer.Option("--stop-on-divergence", help="Cancel the run if its loss stays diverged."),
    ] = False,
    *,
    apply: ApplyFlags,
    job: JobFlags,
) -> None:
    """Run a command, such as the real training, on a worker, and store the files it writes."""
    if not (command or recipe):
        raise typer.BadParameter("Give a command, as in `launch -- python train.py`, or --recipe.")
    from trainprobe_cli import output
    from trainprobe_cli.dry_run import list_upload
    from trainprobe_cli.follow import follow_or_detach

    if job.dry_run and recipe:
        return output.log(f"Run {recipe} has the code, so nothing would be uploaded.")
    if job.dry_run:
        return list_upload(None)
    options = vars(apply) | {"stop_on_divergence": stop_on_divergence}
    with connect() as client:
        words, fields = words_or_text(command or []), drop_unset(options) | job.request_fields
        run = client.launch(words, recipe=recipe, say=output.log, **fields)
        return follow_or_detach(client, run, detach=job.detach, as_json=job.as_json)
