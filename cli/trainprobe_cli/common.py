"""What many commands share, at no cost in imports."""

import shutil
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from trainprobe_client import Client

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Print the id and return.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="An argument for the factory."),
]
RunName = Annotated[str | None, typer.Option(metavar="TEXT", help="The run's name.")]
Project = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A project to file the run under.")
]


def connect() -> "Client":
    from trainprobe_client import Client

    return Client()


def call(method: str, path: str, **options: Any) -> Any:
    """For the routes about people and workers, which `Client` leaves out."""
    from trainprobe_client.transport import Transport
    from trainprobe_common.credentials import find_credentials

    response = Transport(find_credentials(), retries=0).request(method, path, **options)
    return response.json() if response.content else None


def as_command(words: list[str]) -> list[str] | str:
    """A whole command in one pair of quotes is a text, which is then split as a shell would.

    >>> as_command(["python train.py"]), as_command(["sh", "-c", "a b"])
    ('python train.py', ['sh', '-c', 'a b'])
    """
    is_quoted = len(words) == 1 and " " in words[0] and not shutil.which(words[0])
    return words[0] if is_quoted else words
