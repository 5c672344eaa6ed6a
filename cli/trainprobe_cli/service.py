"""`trainprobe up`, `server` and `worker`: the commands that run the service."""

import gc
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from trainprobe_cli.access import open_browser

if TYPE_CHECKING:
    from trainprobe_common.settings import SharedSettings

commands = typer.Typer()
Settings = TypeVar("Settings", bound="SharedSettings")
Host = Annotated[
    str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
]
Port = Annotated[
    int | None, typer.Option(help="The port to listen on. 0 picks a free one.", show_default="8765")
]
Url = Annotated[
    str | None, typer.Option(help="The server's URL. Set the token in TRAINPROBE_TOKEN.")
]
Gpus = Annotated[
    str | None,
    typer.Option(
        help="The GPUs to use: all, none, or indices or UUIDs such as 0,1.", show_default="all"
    ),
]
Python = Annotated[str | None, typer.Option(help="Run jobs with this Python interpreter.")]


@commands.command()
def up(
    host: Host = None,
    port: Port = None,
    example: Annotated[
        bool, typer.Option(help="Queue an example run if the server has no runs.")
    ] = True,
    browser: Annotated[bool, typer.Option(help="Open the dashboard.")] = True,
) -> None:
    """Start the server and a worker on this machine."""
    stopping = _stop_on_signals()

    with _frozen_imports():
        from trainprobe_client.sync import sync_to
        from trainprobe_common.credentials import Credentials
        from trainprobe_server import standalone
        from trainprobe_server.settings import ServerSettings

    settings = load_settings(ServerSettings, host=host, port=port)

    def ready(link: str, credentials: Credentials) -> None:
        print(f"trainprobe is up, with its data in {settings.home}. Ctrl-C stops it.\n")
        print(f"  Dashboard  {link}")
        print("  Next       trainprobe exec -- python train.py\n", flush=True)
        threading.Thread(target=sync_to, args=[credentials], name="sync", daemon=True).start()
        if browser:
            open_browser(link)

    standalone.up(settings, stopping, ready, example=example)


@commands.command()
def server(host: Host = None, port: Port = None) -> None:
    """Start the server with no worker. It upgrades the database first if needed."""
    stopping = _stop_on_signals()

    with _frozen_imports():
        from trainprobe_server import serving
        from trainprobe_server.services import Services
        from trainprobe_server.settings import ServerSettings

    settings = load_settings(ServerSettings, host=host, port=port)
    with serving.listen(settings) as listener:
        url = serving.local_url(listener)
        with serving.serving(Services(settings, serving.prepare(settings, url)), listener):
            stopping.wait()


@commands.command()
def worker(
    url: Url = None,
    broker_url: Annotated[str | None, typer.Option(help="The URL of the server's Redis.")] = None,
    gpus: Gpus = None,
    cpu_slots: Annotated[
        int | None,
        typer.Option(help="How many CPU jobs to run at once. By default 1 if there is no GPU."),
    ] = None,
    queues: Annotated[
        str | None, typer.Option(help="The queues to serve, such as a,b.", show_default="default")
    ] = None,
    python: Python = None,
    pass_env: Annotated[
        str | None,
        typer.Option(help="Environment variables to pass to jobs, such as HF_TOKEN,AWS_*."),
    ] = None,
    worker_name: Annotated[
        str | None, typer.Option("--name", help="The worker's name. By default, the host name.")
    ] = None,
) -> None:
    """Run a server's jobs on this machine, with a slot for each GPU."""
    flags = dict(locals())
    stopping = _stop_on_signals()

    from trainprobe_common.credentials import find_credentials
    from trainprobe_worker import pool
    from trainprobe_worker.settings import WorkerSettings

    flags["url"], flags["token"] = find_credentials(url)
    pool.serve(pool.plan_slots(load_settings(WorkerSettings, **flags)), stopping)


def load_settings(kind: type[Settings], **flags: Any) -> Settings:
    from pydantic import ValidationError

    from trainprobe import OptionError
    from trainprobe_common.logs import configure_logging

    given = {name: value for name, value in flags.items() if value is not None}
    try:
        settings = kind(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in given else f"TRAINPROBE_{name.upper()}"
        raise OptionError(f"{source} is invalid: {problem['msg']}.") from None
    configure_logging(settings)
    return settings


@contextmanager
def _frozen_imports() -> Iterator[None]:
    """Hide the objects that imports create from the garbage collector.

    They live for ever, so scanning them would only slow the start and pause requests.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def refuse_windows() -> None:
    if platform.system() == "Windows":
        from trainprobe import ProbeError

        raise ProbeError(
            "The server and its workers need Linux or macOS, for signals and process groups. On "
            "Windows, start them inside WSL."
        )


def _stop_on_signals() -> threading.Event:
    refuse_windows()
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda *_: stopping.set())
    return stopping
