"""How a process ends, and what that means for its run."""

import atexit
import builtins
import multiprocessing.util
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from trainprobe.failure import Failure, explain, is_ours
from trainprobe_client.capture import signals
from trainprobe_common.protocol import Outcome

# Schedulers allow a few minutes to save a checkpoint. A run that lasts longer was not stopped.
_GRACE_SECONDS = 600
_SENDERS = {
    "SIGTERM": "as a scheduler does at a time limit or a pre-emption",
    "SIGHUP": "as when its terminal is closed",
}
_EXITS = [(sys, "exit"), (builtins, "exit"), (builtins, "quit")]


class ExitWatch:
    """Calls `finish` at exit, with the exception or the `sys.exit` that caused it.

    On a signal it calls `finish` if that will kill the process, and otherwise `flush`.
    """

    def __init__(
        self, finish: Callable[[BaseException | None], None], flush: Callable[[Failure], None]
    ) -> None:
        self._finish, self._flush = finish, flush
        self._exit: SystemExit | None = None
        self._signal: tuple[float, Failure] | None = None
        # An exit handler is told nothing, and Python keeps no record of the status.
        self._exits = {
            (module, name): partial(self._note_exit, getattr(module, name))
            for module, name in _EXITS
            if hasattr(module, name)
        }
        for (module, name), noting in self._exits.items():
            setattr(module, name, noting)
        atexit.register(self._at_exit)
        # A forked multiprocessing child runs no atexit handler.
        self._finalizer = multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)
        signals.listen(self._on_signal)

    def outcome(self, error: BaseException | None) -> Outcome:
        signals.catch_up()
        if self._signal and time.monotonic() - self._signal[0] < _GRACE_SECONDS:
            if error is None or isinstance(error, SystemExit | KeyboardInterrupt):
                return Outcome(state="cancelled", failure=self._signal[1].model_copy())
            failure = explain(error)
            failure.cause = f"{self._signal[1].cause} Then: {failure.cause}"
            return Outcome(state="failed", failure=failure)
        return outcome_of(error)

    def close(self) -> None:
        signals.forget(self._on_signal)
        atexit.unregister(self._at_exit)
        self._finalizer.cancel()
        for (module, name), noting in self._exits.items():
            if getattr(module, name, None) is noting:
                setattr(module, name, *noting.args)

    def _on_signal(self, number: signal.Signals, frame: FrameType | None, is_fatal: bool) -> None:
        stack = [each for each in traceback.extract_stack(frame) if not is_ours(each.filename)]
        failure = Failure(
            cause=f"The process was sent {number.name}, {_SENDERS[number.name]}.",
            traceback="".join(["Where it stood:\n", *traceback.format_list(stack)]),
        )
        self._signal = time.monotonic(), failure
        if is_fatal:
            self._finish(None)
        else:
            self._flush(failure)

    def _note_exit(self, plain_exit: Callable[[Any], Any], code: Any = None) -> None:
        if threading.current_thread() is threading.main_thread():  # elsewhere it ends one thread
            self._exit = SystemExit(code)
        plain_exit(code)

    def _at_exit(self) -> None:
        # In a script this is the exception that ended it; at a prompt, merely the last one.
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self._finish(uncaught or sys.exception() or self._exit)


def outcome_of(error: BaseException | None) -> Outcome:
    if error is None or (type(error) is SystemExit and not error.code):
        return Outcome(state="succeeded")
    # Lightning turns SIGTERM into a subclass of SystemExit with no code.
    if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
        return Outcome(state="cancelled")
    failure = explain(error)
    if isinstance(error, SystemExit):
        failure.cause = f"The process exited with sys.exit({error.code!r:.200})."
    return Outcome(state="failed", failure=failure)
