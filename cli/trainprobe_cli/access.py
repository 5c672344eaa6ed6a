"""Commands about tokens and signing in."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer

from trainprobe_cli.common import call

commands = typer.Typer()
tokens = typer.Typer(help="Personal tokens.", no_args_is_help=True)
commands.add_typer(tokens, name="token", rich_help_panel="Access")
users = typer.Typer(help="People and worker machines. For admins.", no_args_is_help=True)
commands.add_typer(users, name="user", rich_help_panel="Access")
UserName = Annotated[str, typer.Argument(metavar="NAME")]
_ROLES = "admin, member, viewer or worker."


@commands.command()
def login(url: Annotated[str, typer.Argument(help="Such as https://probes.example.org.")]) -> None:
    """Make a server the default. It asks for your token, or reads it from standard input."""
    from trainprobe_client.transport import Transport
    from trainprobe_common.credentials import find_credentials, save_credentials

    token = typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    credentials = find_credentials(url, token.strip())
    user = Transport(credentials).request("GET", "/me").json()
    save_credentials(credentials)
    print(f"Signed in to {credentials.url} as {user['name']} ({user['role']}).")


@commands.command("open")
def open_dashboard() -> None:
    """Open the dashboard, signed in."""
    from trainprobe_common.credentials import find_credentials

    link = find_credentials().url + call("POST", "/links")["path"]
    print(link)
    open_browser(link)


@tokens.command("show")
def show_token() -> None:
    """Print the token in use, for curl."""
    from trainprobe_common.credentials import find_credentials

    print(find_credentials().token)


@tokens.command("create")
def create_token(
    label: Annotated[str, typer.Argument(help="What it is for.")],
    user: Annotated[str | None, typer.Option(help="Someone else to make it for.")] = None,
) -> None:
    """Make a token, and print it this once."""
    print(call("POST", "/tokens", json={"label": label, "user": user})["token"])


@tokens.command("list")
def list_tokens() -> None:
    """List your tokens; for an admin, everyone's."""
    from trainprobe_cli.tables import print_table

    rows = ([t["id"], t["user"], t["label"], t["created_at"][:10]] for t in call("GET", "/tokens"))
    print_table(["id", "user", "label", "made"], rows)


@tokens.command()
def revoke(token_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Make a token useless, and sign out the browsers that used it."""
    call("DELETE", f"/tokens/{quote(token_id, safe='')}")


@users.command("add")
def add_user(name: UserName, role: Annotated[str, typer.Option(help=_ROLES)] = "member") -> None:
    """Add a user, and print their first token."""
    print(call("POST", "/users", json={"name": name, "role": role})["token"])


@users.command("list")
def list_users() -> None:
    """List the users."""
    from trainprobe_cli.tables import print_table

    rows = ([u["name"], u["role"] + " (disabled)" * u["disabled"]] for u in call("GET", "/users"))
    print_table(["name", "role"], rows)


@users.command("role")
def set_role(name: UserName, role: Annotated[str, typer.Argument(help=_ROLES)]) -> None:
    """Change a user's role."""
    _change_user(name, role=role)


@users.command()
def disable(name: UserName) -> None:
    """Stop a user's tokens from working. Their runs stay."""
    _change_user(name, disabled=True)


@users.command()
def enable(name: UserName) -> None:
    """Undo `disable`."""
    _change_user(name, disabled=False)


def _change_user(name: str, **changes: object) -> None:
    from trainprobe.errors import OptionError, suggest

    ids = {user["name"]: user["id"] for user in call("GET", "/users")}
    if name not in ids:
        raise OptionError(f"There is no user `{name}`. {suggest(name, ids)}")
    call("PATCH", f"/users/{ids[name]}", json=changes)


def open_browser(link: str) -> None:
    """Only for a person at a desktop: elsewhere a text browser would take over the terminal."""
    import os
    import threading
    import webbrowser

    has_desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if sys.stdout.isatty() and has_desktop:
        opening = threading.Thread(target=webbrowser.open, args=[link], daemon=True)
        opening.start()
        opening.join(1)
