"""Finish a run when its process exits or receives a signal, and decide its final state."""

import atexit
import multiprocessing.util
import signal
import time
import traceback
from collections.abc import Callable
from types import FrameType

from trainprobe.failure import Failure, explain
from trainprobe.tracebacks import is_trainprobe_file
from trainprobe_client.capture import signals
from trainprobe_client.capture.exit_status import MainProgram, RecordedExit, UnknownExit
from trainprobe_common.protocol import AttemptOutcome

# Schedulers allow a few minutes to save a checkpoint. A run that lasts longer than this after a
# signal was not stopped by it.
_GRACE_SECONDS = 600
_SIGNAL_CAUSES = {
    "SIGTERM": "as a scheduler does at a time limit or a pre-emption",
    "SIGHUP": "as when its terminal is closed",
}
_UNKNOWN_STATUS = (
    "The process exited by `raise SystemExit` or an imported `exit`, whose status Python hides. "
    "Use `with track() as run:`, or call `sys.exit`."
)


class ExitWatch:
    """Calls `finish` at exit, with the exception or the `sys.exit` that caused the exit.

    On a signal, it calls `finish` if the signal will kill the process, and `flush` otherwise.
    """

    def __init__(
        self, finish: Callable[[BaseException | None], None], flush: Callable[[Failure], None]
    ) -> None:
        self._finish, self._flush = finish, flush
        self._signal: tuple[float, Failure] | None = None
        self._program = MainProgram()
        atexit.register(self._at_exit)
        # A forked multiprocessing child runs no atexit handler.
        self._finalizer = multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)
        signals.add_listener(self._on_signal)

    def outcome(self, error: BaseException | None) -> AttemptOutcome:
        """Return how the run ended, taking a recent signal into account."""
        error = error or self._program.propagating_error()
        signals.dispatch_pending()
        if self._signal and time.monotonic() - self._signal[0] < _GRACE_SECONDS:
            if error is None or isinstance(error, SystemExit | KeyboardInterrupt):
                return AttemptOutcome(state="cancelled", failure=self._signal[1].model_copy())
            failure = explain(error)
            failure.cause = f"{self._signal[1].cause} Then: {failure.cause}"
            return AttemptOutcome(state="failed", failure=failure)
        return _outcome_from_error(error)

    def close(self) -> None:
        signals.remove_listener(self._on_signal)
        atexit.unregister(self._at_exit)
        self._finalizer.cancel()
        self._program.close()

    def _on_signal(self, number: signal.Signals, frame: FrameType | None, is_fatal: bool) -> None:
        stack = [
            each for each in traceback.extract_stack(frame) if not is_trainprobe_file(each.filename)
        ]
        failure = Failure(
            cause=f"The process was sent {number.name}, {_SIGNAL_CAUSES[number.name]}.",
            traceback="".join(["Stack when the signal arrived:\n", *traceback.format_list(stack)]),
        )
        self._signal = time.monotonic(), failure
        if is_fatal:
            self._finish(None)
        else:
            self._flush(failure)

    def _at_exit(self) -> None:
        self._finish(self._program.exit_error())


def _outcome_from_error(error: BaseException | None) -> AttemptOutcome:
    is_clean = isinstance(error, SystemExit) and not error.code
    if error is None or (is_clean and type(error) in (SystemExit, RecordedExit)):
        return AttemptOutcome(state="succeeded")
    if isinstance(error, UnknownExit):
        return AttemptOutcome(state="released", failure=Failure(cause=_UNKNOWN_STATUS))
    # Lightning turns SIGTERM into a subclass of SystemExit with no code.
    if isinstance(error, KeyboardInterrupt) or is_clean:
        return AttemptOutcome(state="cancelled")
    failure = explain(error)
    if isinstance(error, SystemExit):
        failure.cause = f"The process exited with sys.exit({error.code!r:.200})."
    return AttemptOutcome(state="failed", failure=failure)
