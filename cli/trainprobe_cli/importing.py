"""`trainprobe import`: runs from TensorBoard, MLflow and W&B."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command("import")
def import_(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A folder of event files or of W&B's runs; or MLflow's URL, mlruns or database.",
        ),
    ],
    project: Annotated[
        str | None, typer.Option(help="For new runs. By default their own, or the folder's name.")
    ] = None,
    experiment: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this experiment of MLflow's.")
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Bring artifacts and saved files too.")
    ] = False,
    deleted: Annotated[
        bool, typer.Option("--deleted", help="Bring back runs that were deleted here.")
    ] = False,
) -> None:
    """Bring in runs from TensorBoard, MLflow or W&B. Run it again to add what is new."""
    from trainprobe.reporting.terminal import progress_bar
    from trainprobe.words import counted
    from trainprobe_cli import output
    from trainprobe_client.importing.sending import Import
    from trainprobe_client.importing.sources import import_runs
    from trainprobe_client.transport import Transport
    from trainprobe_common.credentials import find_credentials
    from trainprobe_common.schemas import Labels, checked

    project = checked(Labels, {"project": project}).project
    with progress_bar(output.err, "Looking for runs") as show:
        job = Import(
            transport=Transport(find_credentials()),
            project=project,
            with_files=files,
            with_deleted=deleted,
            on_progress=show,
        )
        import_runs(job, source, experiment or [])
    for what, count in (+job.left_out).most_common():
        output.say(f"Left out: {what} ({count:,})", "yellow")
    for note in job.notes:
        output.say(note, "yellow")
    for failure in job.failures:
        output.fail(failure)
    added = counted(job.points, "point")
    if job.media:
        added += f"{',' if files else ' and'} {counted(job.media, 'media item')}"
    added += f" and {counted(job.files, 'file')}" * files
    print(f"Added {added} to {len(job.changed):,} of {counted(len(job.runs), 'run')}.")
    raise typer.Exit(bool(job.failures))
