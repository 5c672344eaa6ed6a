"""The library's errors. Each message gives the value at fault and the remedy."""

import difflib
from collections.abc import Iterable


class ProbeError(Exception):
    """A probe could not run. Exceptions from the user's own code are not wrapped in this."""


class WorkloadError(ProbeError):
    """The workload cannot be found, or cannot be trained as it is described."""


class OptionError(ProbeError, ValueError):
    """An option has a value that the probe cannot use."""


class ScriptError(RuntimeError):
    """Stands for an exception in the user's command. Its arguments are one line on the cause, the
    traceback, and the exception's whole message."""

    def __str__(self) -> str:
        return str(self.args[0])


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest right word, or all of them when none is near.

    >>> suggest("optimiser", ["model", "optimizer"])
    'Did you mean `optimizer`?'
    >>> suggest("x", ["model", "optimizer"])
    'Choose from: model, optimizer.'
    """
    known = list(choices)
    if nearest := difflib.get_close_matches(wrong, known, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(known)}." if known else "There is none to choose from."
