"""The server's errors. Each `Refusal` has the HTTP status of its response."""

from trainprobe import ProbeError


class StartupError(ProbeError):
    """The server cannot start as it is configured."""


class Refusal(ProbeError):
    """A refused request. The message becomes the response's `detail`."""

    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class Gone(Refusal):
    status = 410


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    status = 429


class NotYet(Refusal):
    """The request came too early. Clients retry it, as they do when the server is unreachable."""

    status = 425


class Unavailable(Refusal):
    status = 503


class Invalid(Refusal):
    """A field that is well formed but unusable. The response is that of a validation error."""

    status = 422

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field
