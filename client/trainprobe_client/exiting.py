"""Learning how the process ends, for a run that no `with` block will close."""

import atexit
import multiprocessing.util
import sys
from collections.abc import Callable
from typing import Any, NoReturn


class ExitWatch:
    """Calls `finish` at exit, with the exception or the `sys.exit` that caused it."""

    def __init__(self, finish: Callable[[BaseException | None], None]) -> None:
        self._finish = finish
        self._exit: SystemExit | None = None
        # An exit handler is told nothing, and Python keeps no record of the status.
        self._plain_exit, sys.exit = sys.exit, self._note_exit
        atexit.register(self._at_exit)
        # A forked multiprocessing child runs no atexit handler.
        self._finalizer = multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)

    def close(self) -> None:
        atexit.unregister(self._at_exit)
        self._finalizer.cancel()
        if sys.exit == self._note_exit:
            sys.exit = self._plain_exit

    def _note_exit(self, status: Any = None, /) -> NoReturn:
        self._exit = SystemExit(status)
        self._plain_exit(status)

    def _at_exit(self) -> None:
        # In a script this is the exception that ended it; at a prompt, merely the last one.
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self._finish(uncaught or sys.exception() or self._exit)
