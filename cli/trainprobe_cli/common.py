"""What many commands share, at no cost in imports."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from trainprobe_client import Client

RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def connect() -> "Client":
    from trainprobe_client import Client

    return Client()
