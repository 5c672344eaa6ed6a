"""Flags and helpers that many commands share. This module imports nothing heavy."""

import shutil
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from trainprobe_client import Client

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Detach = Annotated[
    bool, typer.Option("--detach", "-d", help="Print the run's id, and do not wait for it.")
]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="The device: auto, cpu, mps, cuda or cuda:N.")
]
Params = Annotated[
    list[str] | None,
    typer.Option(
        "--param",
        "-p",
        metavar="NAME=VALUE",
        help="A keyword argument for the workload's factory function. Repeatable.",
    ),
]
RunName = Annotated[str | None, typer.Option(metavar="TEXT", help="The run's name.")]
Project = Annotated[
    str | None, typer.Option(metavar="TEXT", help="The project that the run belongs to.")
]
Tags = Annotated[
    list[str] | None, typer.Option(metavar="TEXT", help="A tag for the run. Repeatable.")
]


def connect() -> "Client":
    from trainprobe_client import Client

    return Client()


def call_api(method: str, path: str, **options: Any) -> Any:
    """Call a route that `Client` has no method for, and return its JSON."""
    from trainprobe_client.transport import Transport
    from trainprobe_common.credentials import find_credentials

    response = Transport(find_credentials(), retries=0).request(method, path, **options)
    return response.json() if response.content else None


def words_or_text(words: list[str]) -> list[str] | str:
    """Return a command that was quoted as a whole as text, which the caller must split.

    >>> words_or_text(["python train.py"]), words_or_text(["sh", "-c", "a b"])
    ('python train.py', ['sh', '-c', 'a b'])
    """
    is_quoted = len(words) == 1 and " " in words[0] and not shutil.which(words[0])
    return words[0] if is_quoted else words
