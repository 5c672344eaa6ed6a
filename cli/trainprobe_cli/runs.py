"""Commands on runs that the server has."""

from typing import Annotated

import typer

from trainprobe_cli.common import AsJson, RunId, connect

commands = typer.Typer()


@commands.command("list")
def list_runs(
    state: Annotated[str | None, typer.Option(help="Only runs in this state.")] = None,
    project: Annotated[str | None, typer.Option(help="Only runs of this project.")] = None,
    limit: Annotated[int, typer.Option(help="The most to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    from trainprobe_cli.tables import print_runs

    page = connect().list(state=state, project=project, limit=limit)
    if as_json:
        print(page.model_dump_json())
    else:
        print_runs(page)


@commands.command()
def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Print a run's report, as far as it has got."""
    from trainprobe_cli import output

    client = connect()
    run = client.get(run_id)
    output.say(f"{run.name} ({run.probe['kind']}): {run.state}. {client.link(run.id)}")
    output.show_report(client.report(run_id), as_json=as_json)
    if run.failure:
        output.show_failure(run.failure)


@commands.command()
def logs(
    run_id: RunId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print a run's console output."""
    from trainprobe.terminal import plain

    client = connect()
    live = (event.text for event in client.stream(run_id) if event.type == "console")
    for text in live if follow else [client.logs(run_id)]:
        print(plain(text.replace("\r\n", "\n").replace("\r", "\n")).plain, end="", flush=True)


@commands.command()
def cancel(run_id: RunId) -> None:
    """Stop a run, and keep what it has found."""
    run = connect().cancel(run_id)
    outcome = {"running": "is stopping", "cancelled": "is cancelled"}.get(run.state)
    print(f"Run {run.id} {outcome or f'had already {run.state}'}.")
