"""Why something failed, in the form that is stored and shown."""

from pydantic import BaseModel

from trainprobe.reporting.wire import Text
from trainprobe.tracebacks import describe


class Failure(BaseModel):
    cause: Text
    traceback: Text = ""


def explain(error: BaseException) -> Failure:
    cause, traceback = describe(error)
    return Failure(cause=cause, traceback=traceback)
