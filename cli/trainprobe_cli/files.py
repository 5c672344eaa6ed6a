"""Commands on a run's files."""

from pathlib import Path
from typing import Annotated

import typer

from trainprobe_cli.common import AsJson, RunId, connect

commands = typer.Typer()


@commands.command()
def files(
    run_id: RunId,
    delete: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Delete this one first, for good.")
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
    path: Annotated[str, typer.Argument(help="A file or a folder. By default, everything.")] = "",
    to: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="By default here, or for everything a folder named RUN."),
    ] = None,
) -> None:
    """Fetch a run's files. A download that was cut short carries on."""
    from trainprobe.reporting.terminal import progress_bar
    from trainprobe_cli import output

    with connect() as client, progress_bar(output.err, "Fetching") as show:
        if not (path or client.files(run_id)):
            output.fail("This run has no files.")
            raise typer.Exit(1)
        place = client.download(run_id, path, to or ("." if path else run_id), on_progress=show)
    print(place)
