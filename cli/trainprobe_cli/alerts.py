"""`trainprobe alerts`: manage the destinations of alerts about runs."""

from typing import Annotated

import typer

from trainprobe_cli.common import call_api

commands = typer.Typer(help="List, add, test or remove the destinations of alerts.")
DestinationId = Annotated[
    int, typer.Argument(metavar="ID", help="The id that `trainprobe alerts` lists.")
]


@commands.callback(invoke_without_command=True)
def _list_destinations(context: typer.Context) -> None:
    if context.invoked_subcommand is not None:
        return
    from trainprobe_cli.tables import print_table

    rows = [
        [
            *(each[name] for name in ("id", "label", "service")),
            each["user"] or "everyone",
            " ".join(each["events"]),
            f"{each['waiting']} waiting. {each['problem']}" if each["problem"] else "ok",
        ]
        for each in call_api("GET", "/destinations")
    ]
    if rows:
        print_table(["id", "label", "service", "for runs of", "events", "state"], rows)
    else:
        print("Alerts have no destination yet. An admin can add one with `trainprobe alerts add`.")


@commands.command()
def add(
    label: Annotated[str, typer.Argument(help="A name for it, such as `team chat`.")],
    url: Annotated[
        str, typer.Option(prompt=True, hide_input=True, help="A webhook or an Apprise URL.")
    ],
    user: Annotated[
        str | None, typer.Option(help="Send alerts only about this user's runs.")
    ] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="EVENT",
            help="Send only this event: failed, lost, diverged, finished or custom. Repeatable.",
        ),
    ] = None,
) -> None:
    """Add a destination for alerts (admins only)."""
    body = {"label": label, "url": url, "user": user} | ({"events": on} if on else {})
    number = call_api("POST", "/destinations", json=body)["id"]
    print(f"Added. To try it: trainprobe alerts test {number}")


@commands.command()
def test(destination: DestinationId) -> None:
    """Send a test message to a destination."""
    call_api("POST", f"/destinations/{destination}/test")
    print("A test message is queued. If its delivery fails, `trainprobe alerts` shows why.")


@commands.command()
def remove(destination: DestinationId) -> None:
    """Remove a destination."""
    call_api("DELETE", f"/destinations/{destination}")
