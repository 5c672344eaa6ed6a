"""Commands that run the service."""

import signal
import threading
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from trainprobe_cli.access import open_browser

if TYPE_CHECKING:
    from trainprobe_worker.settings import SharedSettings

commands = typer.Typer()
Settings = TypeVar("Settings", bound="SharedSettings")
Host = Annotated[
    str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
]
Port = Annotated[
    int | None, typer.Option(help="The port; 0 takes a free one.", show_default="8765")
]


@commands.command()
def up(
    host: Host = None,
    port: Port = None,
    example: Annotated[bool, typer.Option(help="Queue an example if there is no run yet.")] = True,
    browser: Annotated[bool, typer.Option(help="Open the dashboard.")] = True,
) -> None:
    """Start the server and a worker on this machine."""
    stopping = _stop_on_signals()

    from trainprobe_server import laptop
    from trainprobe_server.settings import ServerSettings

    settings = load_settings(ServerSettings, host=host, port=port)

    def ready(link: str) -> None:
        print(f"trainprobe is up, with its data in {settings.home}. Ctrl-C stops it.\n")
        print(
            f"  Dashboard  {link}\n  Next       trainprobe submit lr-range train.py\n", flush=True
        )
        if browser:
            open_browser(link)

    laptop.up(settings, stopping, ready, example=example)


@commands.command()
def server(host: Host = None, port: Port = None) -> None:
    """Start the server alone."""
    stopping = _stop_on_signals()

    from trainprobe_client.credentials import Credentials, save_credentials
    from trainprobe_server import bootstrap, serving
    from trainprobe_server.services import Services
    from trainprobe_server.settings import ServerSettings

    settings = load_settings(ServerSettings, host=host, port=port)
    with serving.listen(settings) as listener:
        url = serving.local_url(listener)
        database = serving.open_database(settings)
        with database.write() as session:
            first = bootstrap.ensure_admin(session, settings.token)
        if first and not settings.token:
            save_credentials(Credentials(url, first))
            print(
                "Made the first admin. On this machine, `trainprobe token show` prints the token."
            )
        with serving.serving(Services(settings, database), listener):
            print(f"Serving on {url}", flush=True)
            stopping.wait()


@commands.command()
def worker() -> None:
    """Run jobs for the server at TRAINPROBE_URL, with a slot for each GPU."""
    stopping = _stop_on_signals()

    from trainprobe_client.credentials import find_credentials
    from trainprobe_worker import box
    from trainprobe_worker.devices import find_devices
    from trainprobe_worker.settings import WorkerSettings

    url, token = find_credentials()
    settings = load_settings(WorkerSettings, url=url, token=token)
    devices = find_devices()
    print(f"Working for {url} with {', '.join(device.slot for device in devices)}", flush=True)
    box.serve(settings, devices, stopping)


def load_settings(kind: type[Settings], **flags: Any) -> Settings:
    from pydantic import ValidationError

    from trainprobe import OptionError
    from trainprobe_worker.logs import configure_logging

    given = {name: value for name, value in flags.items() if value is not None}
    try:
        settings = kind(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in given else f"TRAINPROBE_{name.upper()}"
        raise OptionError(f"{source} is not usable: {problem['msg']}.") from None
    configure_logging(settings)
    return settings


def _stop_on_signals() -> threading.Event:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda *_: stopping.set())
    return stopping
