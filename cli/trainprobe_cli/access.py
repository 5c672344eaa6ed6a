"""Commands for signing in, and for managing tokens and users."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer

from trainprobe_cli.common import call_api

commands = typer.Typer()
tokens = typer.Typer(help="Create, list or revoke access tokens.", no_args_is_help=True)
commands.add_typer(tokens, name="token", rich_help_panel="Access")
users = typer.Typer(
    help="Manage the accounts of people and workers (admins only).", no_args_is_help=True
)
commands.add_typer(users, name="user", rich_help_panel="Access")
UserName = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.")]
_ROLES = "One of admin, member, viewer and worker."


@commands.command()
def login(
    url: Annotated[str, typer.Argument(help="The server, such as https://probes.example.org.")],
) -> None:
    """Sign in to a server and make it the default. The token is prompted for, or piped in."""
    from trainprobe_client.transport import Transport
    from trainprobe_common.credentials import find_credentials, save_credentials

    token = typer.prompt("Token", hide_input=True) if sys.stdin.isatty() else sys.stdin.readline()
    credentials = find_credentials(url, token.strip())
    user = Transport(credentials).request("GET", "/me").json()
    save_credentials(credentials)
    print(f"Signed in to {credentials.url} as {user['name']} ({user['role']}).")


@commands.command("open")
def open_dashboard() -> None:
    """Open the dashboard in a browser, already signed in."""
    from trainprobe_common.credentials import find_credentials

    link = find_credentials().url + call_api("POST", "/links")["path"]
    print(link)
    open_browser(link)


@tokens.command("show")
def show_token() -> None:
    """Print your current token, for example to use it with curl."""
    from trainprobe_common.credentials import find_credentials

    print(find_credentials().token)


@tokens.command("create")
def create_token(
    label: Annotated[str, typer.Argument(help="A note on what the token is for.")],
    user: Annotated[str | None, typer.Option(help="Create it for this user (admins only).")] = None,
) -> None:
    """Create a token and print it. It cannot be shown again."""
    print(call_api("POST", "/tokens", json={"label": label, "user": user})["token"])


@tokens.command("list")
def list_tokens() -> None:
    """List your tokens. An admin sees everyone's."""
    from trainprobe_cli.tables import print_table

    rows = (
        [t["id"], t["user"], t["label"], t["created_at"][:10]] for t in call_api("GET", "/tokens")
    )
    print_table(["id", "user", "label", "created"], rows)


@tokens.command()
def revoke(
    token_id: Annotated[
        str, typer.Argument(metavar="ID", help="The id from `trainprobe token list`.")
    ],
) -> None:
    """Revoke a token, and sign out the browsers that used it."""
    call_api("DELETE", f"/tokens/{quote(token_id, safe='')}")


@users.command("add")
def add_user(name: UserName, role: Annotated[str, typer.Option(help=_ROLES)] = "member") -> None:
    """Add a user, and print their first token."""
    print(call_api("POST", "/users", json={"name": name, "role": role})["token"])


@users.command("list")
def list_users() -> None:
    """List the users."""
    from trainprobe_cli.tables import print_table

    rows = (
        [u["name"], u["role"] + " (disabled)" * u["disabled"]] for u in call_api("GET", "/users")
    )
    print_table(["name", "role"], rows)


@users.command("role")
def set_role(name: UserName, role: Annotated[str, typer.Argument(help=_ROLES)]) -> None:
    """Change a user's role."""
    _change_user(name, role=role)


@users.command()
def disable(name: UserName) -> None:
    """Disable a user, so that their tokens stop working. Their runs are kept."""
    _change_user(name, disabled=True)


@users.command()
def enable(name: UserName) -> None:
    """Enable a disabled user again."""
    _change_user(name, disabled=False)


def _change_user(name: str, **changes: object) -> None:
    from trainprobe.errors import OptionError, suggest

    ids = {user["name"]: user["id"] for user in call_api("GET", "/users")}
    if name not in ids:
        raise OptionError(f"There is no user `{name}`. {suggest(name, ids)}")
    call_api("PATCH", f"/users/{ids[name]}", json=changes)


def open_browser(link: str) -> None:
    """Open the link only on a desktop. Elsewhere, a text browser would take over the terminal."""
    import os
    import threading
    import webbrowser

    has_desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if sys.stdout.isatty() and has_desktop:
        thread = threading.Thread(target=webbrowser.open, args=[link], daemon=True)
        thread.start()
        thread.join(1)
