"""`trainprobe files` and `trainprobe download`: a run's stored files."""

from pathlib import Path
from typing import Annotated

import typer

from trainprobe_cli.common import AsJson, RunId, connect

commands = typer.Typer()


@commands.command()
def files(
    run_id: RunId,
    delete: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Permanently delete this file, then list the rest."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List a run's files."""
    from trainprobe.words import size
    from trainprobe_cli.tables import print_table

    client = connect()
    if delete:
        client.delete_files(run_id, *delete)
    stored = client.files(run_id)
    if as_json:
        print(f"[{','.join(file.model_dump_json(exclude={'pieces'}) for file in stored)}]")
    elif stored:
        rows = ([f.path, size(f.size), f"{f.saved_at.astimezone():%Y-%m-%d %H:%M}"] for f in stored)
        print_table(["file", "size", "saved"], rows)
    else:
        print("This run has no files.")


@commands.command()
def download(
    run_id: RunId,
    path: Annotated[
        str, typer.Argument(help="One of the run's files or folders. By default, all its files.")
    ] = "",
    to: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="Where to write. By default the current folder, or a folder named after the run "
            "when all its files are downloaded.",
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite local files that differ from the run's.")
    ] = False,
) -> None:
    """Download a run's files. An interrupted download resumes where it stopped."""
    from trainprobe import ProbeError
    from trainprobe_cli.progress import show_progress

    to = to or Path("." if path else run_id)
    with connect() as client, show_progress("Downloading", log_start=False) as on_progress:
        if not (path or client.files(run_id)):
            raise ProbeError("This run has no files.")
        destination = client.download(run_id, path, to, force=force, on_progress=on_progress)
    print(destination)
