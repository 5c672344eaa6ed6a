from typing import Literal, NamedTuple


class Result(NamedTuple):
    """Unless the state is `ok`, the message names the cause and the remedy."""

    subject: str
    state: Literal["ok", "skipped", "warning", "failed"]
    message: str
