"""`trainprobe alerts`: where messages about runs go."""

from typing import Annotated

import typer

from trainprobe_cli.common import call

commands = typer.Typer(help="Show where alerts go; add, test or remove a destination.")
Id = Annotated[int, typer.Argument(metavar="ID", help="As `trainprobe alerts` shows it.")]


@commands.callback(invoke_without_command=True)
def _show(context: typer.Context) -> None:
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
        for each in call("GET", "/destinations")
    ]
    if rows:
        print_table(["id", "label", "service", "runs of", "when", "state"], rows)
    else:
        print("Alerts go nowhere yet. An admin can run `trainprobe alerts add`.")


@commands.command()
def add(
    label: Annotated[str, typer.Argument(help="What to call it, such as `team chat`.")],
    url: Annotated[
        str, typer.Option(prompt=True, hide_input=True, help="A webhook or an Apprise URL.")
    ],
    user: Annotated[str | None, typer.Option(help="Only for this user's runs.")] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(metavar="EVENT", help="Only failed, lost, diverged, finished or custom."),
    ] = None,
) -> None:
    """Send alerts to an address. For admins."""
    body = {"label": label, "url": url, "user": user} | ({"events": on} if on else {})
    number = call("POST", "/destinations", json=body)["id"]
    print(f"Added. To try it: trainprobe alerts test {number}")


@commands.command()
def test(destination: Id) -> None:
    """Send it a message."""
    call("POST", f"/destinations/{destination}/test")
    print("A message is on its way. `trainprobe alerts` shows if it could not be delivered.")


@commands.command()
def remove(destination: Id) -> None:
    """Send nothing more there."""
    call("DELETE", f"/destinations/{destination}")
