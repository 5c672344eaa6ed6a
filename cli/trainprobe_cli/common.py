"""What many commands share, at no cost in imports."""

import shutil
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from trainprobe_client import Client

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Print the id and return.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List what would be uploaded, and stop.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="An argument for the factory."),
]
RunName = Annotated[str | None, typer.Option(metavar="TEXT", help="The run's name.")]
Project = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A project to file the run under.")
]


Tags = Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A tag for the run.")]


def term(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Where and when")


Queue = Annotated[str | None, term("NAME", "Only workers that serve this queue.")]
DeviceKind = Annotated[str | None, term("cuda|mps|cpu", "Only this kind of device.")]
MinGpuMemory = Annotated[float | None, term("GB", "Only a GPU with this much.")]
TimeLimit = Annotated[float | None, term("SECONDS", "Fail the job after this long.")]
MemoryLimit = Annotated[float | None, term("GB", "Fail it past this much host memory.")]
Priority = Annotated[int | None, term("N", "Higher goes first, among your own runs.")]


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
