"""The library's errors. Each message gives the value at fault and the remedy."""

import difflib
from collections.abc import Iterable


class ProbeError(Exception):
    """A probe could not run. This is the base class of the library's errors.

    An exception in the user's code is raised as it is, not wrapped in this.

    Example:
        try:
            report = tp.run("train.py", tp.LrSearch())
        except tp.ProbeError as error:
            print(error)
    """


class WorkloadError(ProbeError):
    """The workload cannot be found, or cannot be trained as it is described.

    Example:
        tp.run({"model": model}, tp.LrRange())  # raises: there is no optimizer and no data
    """


class OptionError(ProbeError, ValueError):
    """An option has a value that cannot be used. It is also a `ValueError`.

    Example:
        tp.run("fashion", tp.LrRange(), seed=-1)  # raises: a seed cannot be negative
    """


class ScriptError(RuntimeError):
    """Reports an exception that was raised in the user's command, in another process.

    Its arguments are a one-line cause, the traceback, and the exception's full message.
    """

    def __str__(self) -> str:
        return str(self.args[0])


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the closest choice, or all of them if none is close.

    >>> suggest("optimiser", ["model", "optimizer"])
    'Did you mean `optimizer`?'
    >>> suggest("x", ["model", "optimizer"])
    'Choose from: model, optimizer.'
    """
    known = list(choices)
    if nearest := difflib.get_close_matches(wrong, known, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."
