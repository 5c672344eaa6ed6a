from trainprobe import ProbeError

SYNC_ADVICE = "`trainprobe sync` or `python -m trainprobe_client.sync` sends the rest."


class ClientError(ProbeError):
    """A request could not be made, or was not granted."""


class NoServer(ClientError):
    """None has been named, and none started."""


class Unreachable(ClientError):
    """The server did not answer, or said that it cannot now. A later try may work."""

    def __init__(self, message: str, *, has_answered: bool = False) -> None:
        super().__init__(message)
        #: Whether the server itself said so, as when its storage is full.
        self.has_answered = has_answered


class Refused(ClientError):
    """The server answered no. The same request would be refused again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BundleError(ClientError):
    """Code cannot be packed, or a bundle cannot be unpacked."""
