from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    """The result of one check. Unless it is `ok`, the message gives the cause and the remedy."""

    subject: str
    state: Literal["ok", "skipped", "warning", "failed"]
    message: str
