"""The errors that the client and the worker raise."""

from trainprobe import ProbeError

SYNC_ADVICE = "`trainprobe sync` or `python -m trainprobe_client.sync` sends the rest."


class ClientError(ProbeError):
    """A request could not be sent, or the server refused it.

    This is the base class of the client's errors. Its message gives the cause and the remedy.

    Example:
        try:
            run = Client().get("b7k2m9xq4d")
        except ClientError as error:
            sys.exit(str(error))
    """


class NoServer(ClientError):
    """No server is configured, and `trainprobe up` has not started one."""


class Unreachable(ClientError):
    """The server did not respond, or is temporarily unavailable. A retry may succeed.

    Args:
        message: The cause and the remedy.
        has_answered: Whether the server did respond, as it does when its storage is full.

    Example:
        try:
            runs = client.list().runs
        except Unreachable:
            time.sleep(10)  # and try again
    """

    def __init__(self, message: str, *, has_answered: bool = False) -> None:
        super().__init__(message)
        self.has_answered = has_answered


class Refused(ClientError):
    """The server refused the request, and a retry would not help.

    Args:
        status: The response's HTTP status, such as 404.
        message: The server's reason.

    Example:
        try:
            client.delete(run_id)
        except Refused as error:
            if error.status != 404:
                raise
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BundleError(ClientError):
    """A project's code cannot be packed for upload, or an uploaded bundle cannot be unpacked.

    Example:
        try:
            client.launch("python train.py")
        except BundleError as error:
            print(error)  # such as that the project is over the size limit
    """
