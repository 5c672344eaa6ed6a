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
            help="A folder of TensorBoard event files or W&B runs, or an MLflow URL, mlruns "
            "folder or database.",
        ),
    ],
    project: Annotated[
        str | None,
        typer.Option(
            help="The project for new runs. By default, the original one or the folder's name."
        ),
    ] = None,
    experiment: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Import only this MLflow experiment.")
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Also import artifacts and saved files.")
    ] = False,
    deleted: Annotated[
        bool,
        typer.Option("--deleted", help="Also import runs that you have deleted from trainprobe."),
    ] = False,
) -> None:
    """Import runs from TensorBoard, MLflow or W&B. Run it again to add what is new."""
    from trainprobe.words import counted
    from trainprobe_cli import output
    from trainprobe_cli.progress import show_progress
    from trainprobe_client.importing.sending import Import
    from trainprobe_client.importing.sources import import_runs
    from trainprobe_client.transport import Transport
    from trainprobe_common.credentials import find_credentials
    from trainprobe_common.schemas import Labels, checked

    project = checked(Labels, {"project": project}).project
    with show_progress("Looking for runs", log_start=False) as on_progress:
        job = Import(
            transport=Transport(find_credentials()),
            project=project,
            with_files=files,
            with_deleted=deleted,
            on_progress=on_progress,
        )
        import_runs(job, source, experiment or [])
    for what, count in (+job.left_out).most_common():
        output.log(f"Left out: {what} ({count:,})", "yellow")
    for note in job.notes:
        output.log(note, "yellow")
    for failure in job.failures:
        output.fail(failure)
    added = counted(job.points, "point")
    if job.media:
        added += f"{',' if files else ' and'} {counted(job.media, 'media item')}"
    if files:
        added += f" and {counted(job.files, 'file')}"
    print(f"Added {added} to {len(job.changed):,} of {counted(len(job.runs), 'run')}.")
    raise typer.Exit(bool(job.failures))
