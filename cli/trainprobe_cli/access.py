"""Commands about tokens and signing in."""

import sys

import typer

commands = typer.Typer()
tokens = typer.Typer(help="Personal tokens.", no_args_is_help=True)
commands.add_typer(tokens, name="token", rich_help_panel="Access")


@commands.command("open")
def open_dashboard() -> None:
    """Open the dashboard, signed in."""
    from trainprobe_client.credentials import find_credentials
    from trainprobe_client.transport import Transport

    transport = Transport(find_credentials())
    link = transport.url + transport.request("POST", "/links").json()["path"]
    print(link)
    open_browser(link)


@tokens.command("show")
def show_token() -> None:
    """Print the token in use, for curl."""
    from trainprobe_client.credentials import find_credentials

    print(find_credentials().token)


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
