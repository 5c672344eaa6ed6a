"""`trainprobe launch`: queue any command with the project's code."""

from typing import Annotated

import typer

from trainprobe_cli.common import as_command, connect
from trainprobe_cli.job_flags import JobFlags, given, with_job_flags

commands = typer.Typer()


@commands.command(context_settings={"allow_interspersed_args": False})
@with_job_flags
def launch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="As in: python train.py")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Launch the command that this checkup advised."),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Record the loss, rate and layers of any torch script.")
    ] = False,
    stop_on_divergence: Annotated[
        bool, typer.Option("--stop-on-divergence", help="Cancel it if its loss stays diverged.")
    ] = False,
    *,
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
    options = {"watch": watch, "stop_on_divergence": stop_on_divergence}
    with connect() as client:
        words, details = as_command(command or []), given(options) | job.details
        run = client.launch(words, recipe=recipe, say=output.say, **details)
        return announce(client, run, detach=job.detach, as_json=job.as_json)
