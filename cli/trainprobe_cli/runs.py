"""Commands that list, show and manage the server's runs."""

import itertools
from typing import Annotated, Any

import typer

from trainprobe_cli.common import AsJson, Detach, Params, RunId, connect

commands = typer.Typer()


@commands.command("list")
def list_runs(
    search: Annotated[
        list[str] | None,
        typer.Argument(
            help="Words to search for, or conditions such as width=128 'min.val/loss<0.3'."
        ),
    ] = None,
    state: Annotated[str | None, typer.Option(help="Only runs in this state.")] = None,
    project: Annotated[str | None, typer.Option(help="Only runs of this project.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only this user's runs.")] = None,
    probe: Annotated[
        str | None, typer.Option(help="Only runs of this probe. `track` means tracked runs.")
    ] = None,
    group: Annotated[str | None, typer.Option(help="Only runs of this group.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only runs with this tag.")] = None,
    kind: Annotated[
        str | None, typer.Option(help="Only `probe`, `tracked`, `command` or `study` runs.")
    ] = None,
    parent: Annotated[
        str | None, typer.Option(help="Only this run's children, such as a study's trials.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            "-c",
            help="A column to show: params.NAME, last.METRIC, min.METRIC or max.METRIC.",
        ),
    ] = None,
    sort: Annotated[
        str, typer.Option(help="Sort by a column, or by name, state or created.")
    ] = "created",
    order: Annotated[
        str | None, typer.Option(help="asc or desc. A min.METRIC column is ascending by default.")
    ] = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(help="Group by this params.NAME, and show each group's mean and deviation."),
    ] = None,
    limit: Annotated[int, typer.Option(help="The maximum number of rows.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    from trainprobe_cli import output
    from trainprobe_cli.tables import print_groups, print_runs
    from trainprobe_common.schemas import RunPage

    filters: dict[str, Any] = {
        "state": state,
        "project": project,
        "owner": owner,
        "probe": probe,
        "group": group,
        "kind": kind,
        "parent": parent,
    }
    filters |= {"q": " ".join(search or ()), "tag": tag}
    is_filtered = any(filters.values())
    if not (search or group or parent):  # list a study, but not each of its trials
        filters["trials"] = False
    client, columns = connect(), [*(column or ()), *[sort] * ("." in sort)]
    if not column and all(each.startswith("params.") for each in columns):
        metrics = [c for c in client.columns(**filters).usual if not c.startswith("params.")]
        columns += metrics if group_by else metrics[:1]  # a terminal is narrow
    query: dict[str, Any] = {"limit": limit, "sort": sort, "order": order, "columns": columns}
    query |= filters | {"canonical": None if as_json else True}
    page = client.groups(group_by, **query) if group_by else client.list(**query)
    if as_json:
        print(page.model_dump_json())
    elif isinstance(page, RunPage):
        print_runs(page, is_filtered=is_filtered)
    else:
        print_groups(page)
    for note in page.notes:
        output.log(note, "yellow")


@commands.command()
def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Print a run's report. It is partial if the run has not finished."""
    from trainprobe_cli import output
    from trainprobe_cli.follow import show_result

    client = connect()
    run = client.get(run_id)
    output.log(f"{run.name} ({run.probe['kind']}): {run.state}. {client.link(run.id)}")
    if run.waiting:
        output.log(f"It is number {run.waiting.place} in the queue. {run.waiting.reason}")
    show_result(client, run, as_json=as_json)


@commands.command()
def logs(
    run_id: RunId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")
    ] = False,
) -> None:
    """Print a run's console output."""
    from trainprobe.reporting.terminal import plain
    from trainprobe_client.capture.console import without_redraws

    client = connect()
    live = (event.text for event in client.stream(run_id) if event.type == "console")
    is_line_open = False
    for text in live if follow else [client.logs(run_id)]:
        shown = plain(without_redraws(text)).plain
        print("\n" * (is_line_open and text.startswith("\r")) + shown, end="", flush=True)
        is_line_open = not shown.endswith("\n")


@commands.command()
def cancel(
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="RUN...", help="The runs' ids.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="Cancel every unfinished run of this group, such as a grid.")
    ] = None,
) -> None:
    """Cancel runs. Their results so far are kept."""
    if not (run_ids or group):
        raise typer.BadParameter("Give a run's id, or --group.")
    client = connect()
    stopped = client.cancel_group(group) if group else None
    for run in itertools.chain(stopped.runs if stopped else (), map(client.cancel, run_ids or ())):
        outcome = {"running": "is stopping", "cancelled": "is cancelled"}.get(run.state)
        print(f"Run {run.id} {outcome or f'had already {run.state}'}.")
    for note in stopped.notes if stopped else ():
        print(note)


@commands.command()
def wait(run_id: RunId, as_json: AsJson = False) -> None:
    """Follow a run to its end, and print its report."""
    from trainprobe_cli.follow import follow

    follow(connect(), run_id, as_json=as_json)


@commands.command()
def rerun(
    run_id: RunId,
    option: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change one of the probe's options."),
    ] = None,
    param: Params = None,
    seed: Annotated[int | None, typer.Option(help="Use this seed instead.")] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Submit a run's code again, optionally with other options, params or seed."""
    from trainprobe_cli.follow import follow_or_detach
    from trainprobe_common.params import parse_params

    client = connect()
    options = parse_params(option)
    fields = {} if seed is None else {"seed": seed}
    run = client.rerun(run_id, options=options, params=parse_params(param), **fields)
    follow_or_detach(client, run, detach=detach, as_json=as_json)


@commands.command()
def rename(run_id: RunId, name: str) -> None:
    """Rename a run."""
    connect().rename(run_id, name)


@commands.command("tag")
def tag_run(
    run_id: RunId,
    tags: list[str],
    remove: Annotated[bool, typer.Option("--remove", help="Remove these tags instead.")] = False,
) -> None:
    """Add tags to a run, or remove them."""
    print(" ".join(connect().tag(run_id, *tags, remove=remove).tags))


@commands.command()
def note(run_id: RunId, text: str) -> None:
    """Replace a run's note."""
    connect().note(run_id, text)


@commands.command()
def prioritize(
    run_id: RunId,
    priority: Annotated[
        int | None, typer.Option(help="Among your queued runs, a higher priority starts first.")
    ] = None,
    first: Annotated[
        bool | None, typer.Option(help="Put it ahead of all users' runs (admins only).")
    ] = None,
) -> None:
    """Change a queued run's place in the queue."""
    run = connect().prioritize(run_id, priority, first=first)
    print(
        f"It is number {run.waiting.place} in the queue." if run.waiting else f"It is {run.state}."
    )


@commands.command()
def export(
    run_id: RunId, file: Annotated[str, typer.Argument(help="A .csv, .json or .html file.")]
) -> None:
    """Export a run to a file."""
    connect().export(run_id, file)


@commands.command()
def delete(
    run_id: RunId,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete a run permanently."""
    client = connect()
    if yes or typer.confirm(f"Delete {client.get(run_id).name} permanently?", abort=True):
        client.delete(run_id)


@commands.command()
def sync() -> None:
    """Upload the metrics and files that tracked runs on this machine left unsent."""
    import trainprobe_client.sync

    raise typer.Exit(trainprobe_client.sync.sync())
