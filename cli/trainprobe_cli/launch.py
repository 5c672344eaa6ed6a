"""`trainprobe launch`: queue any command with the project's code."""

from typing import Annotated

import typer

from trainprobe_cli.common import (
    AsJson,
    Detach,
    DeviceKind,
    DryRun,
    MemoryLimit,
    MinGpuMemory,
    Priority,
    Project,
    Queue,
    RunName,
    Tags,
    TimeLimit,
    as_command,
    connect,
    term,
)

commands = typer.Typer()


@commands.command(context_settings={"allow_interspersed_args": False})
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
    name: RunName = None,
    project: Project = None,
    tag: Tags = None,
    gpus: Annotated[int | None, term("N", "Take this many slots of one machine.")] = None,
    queue: Queue = None,
    device: DeviceKind = None,
    min_gpu_memory: MinGpuMemory = None,
    time_limit: TimeLimit = None,
    memory_limit: MemoryLimit = None,
    priority: Priority = None,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run a command, such as the real training, on a worker, and keep what it writes."""
    details = {key: value for key, value in locals().items() if value is not None}
    for key in ("command", "tag", "detach", "dry_run", "as_json"):
        details.pop(key, None)
    if not (command or recipe):
        raise typer.BadParameter("Give a command, as in `launch -- python train.py`, or --recipe.")
    from trainprobe_cli import output
    from trainprobe_cli.dry_run import list_upload
    from trainprobe_cli.follow import announce

    if dry_run and recipe:
        return output.say(f"Run {recipe} has the code, so nothing would be uploaded.")
    if dry_run:
        return list_upload(None)
    with connect() as client:
        run = client.launch(as_command(command or []), say=output.say, tags=tag or [], **details)
        return announce(client, run, detach=detach, as_json=as_json)
