"""Find out why the process is exiting.

Python gives an exit handler neither the exception nor the exit status. The main program's frame
does show whether it ran to its end, and only then is the exit taken for a success.
"""

import _sitebuiltins
import dis
import functools
import multiprocessing.process
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

_CHILD_MAIN = multiprocessing.process.BaseProcess._bootstrap.__code__  # type: ignore[attr-defined]


class UnknownExit(SystemExit):
    """Stands for a `SystemExit` that Python has discarded, along with its status."""


class RecordedExit(SystemExit):
    """Raised in place of `SystemExit` by `sys.exit` and `exit`, while a run is open."""

    def __getattribute__(self, name: str) -> Any:
        # With no calling frame, the interpreter itself is reading the code: the exit is uncaught.
        if name == "code" and sys._getframe().f_back is None:
            for program in _watched:
                program.error = self
        return super().__getattribute__(name)


class MainProgram:
    """Watches how the main program ends, from its creation until `close`."""

    def __init__(self) -> None:
        #: The exception that ended the program or the creating thread, if one was seen.
        self.error: BaseException | None = None
        self._frame, self._thread = _outermost_frame(), threading.current_thread()
        self._handled_before = sys.exc_info()[1]
        self._thread_hook = threading.excepthook
        if self._thread is not threading.main_thread():
            threading.excepthook = self._on_thread_error
        _watched.append(self)

    def close(self) -> None:
        if self in _watched:
            _watched.remove(self)
        if threading.excepthook == self._on_thread_error:
            threading.excepthook = self._thread_hook
        self._frame = self._handled_before = None

    def exit_error(self) -> BaseException | None:
        """Return the exception that is ending the process, or `None` if it ran to its end.

        Call this from an exit handler.
        """
        frame = self._frame
        if self.error or hasattr(sys, "ps1"):  # an interactive prompt survives its exceptions
            return self.error
        if frame and frame.f_code is _CHILD_MAIN:  # multiprocessing catches every exception
            status = frame.f_locals.get("exitcode")  # set before exit handlers from Python 3.12.4
            return sys.exc_info()[1] if status is None else SystemExit(status)
        if frame and dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_"):
            return None
        return getattr(sys, "last_value", None) or UnknownExit()

    def propagating_error(self) -> BaseException | None:
        """Return the exception that is propagating, as in `finally`, but not a caught one."""
        error = sys.exc_info()[1]
        if error is None or error is self._handled_before or error.__traceback__ is None:
            return None
        frame = error.__traceback__.tb_frame
        # A handler that swallows the exception reaches POP_EXCEPT before it raises again.
        ahead = (i.opname for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
        endings = (name for name in ahead if name in ("POP_EXCEPT", "RERAISE", "RAISE_VARARGS"))
        return None if next(endings, None) == "POP_EXCEPT" else error

    def _on_thread_error(self, details: threading.ExceptHookArgs) -> None:
        if details.thread is self._thread:
            self.error = details.exc_value
        self._thread_hook(details)


def _outermost_frame() -> FrameType | None:
    """Return the main thread's outermost frame. In a forked child, skip the parent's frames."""
    main = threading.main_thread()
    if not (main.is_alive() and (frame := sys._current_frames().get(main.ident or 0))):
        return None
    stack = [each for each, _ in traceback.walk_stack(frame)]
    return next((each for each in stack if each.f_code is _CHILD_MAIN), stack[-1])


def _wrap_exit(real_exit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an exit function so that it raises `RecordedExit` while a program is watched."""

    @functools.wraps(real_exit)
    def recording_exit(*args: Any, **kwargs: Any) -> None:
        try:
            real_exit(*args, **kwargs)
        except SystemExit as original:
            if not _watched or threading.current_thread() is not threading.main_thread():
                raise
            recorded = RecordedExit(*original.args)
        else:
            return
        raise recorded

    return recording_exit


_watched: list[MainProgram] = []
# Patch on import, because `sys.exit(main())` looks up `sys.exit` before `main` calls `track`.
sys.exit = _wrap_exit(sys.exit)
_sitebuiltins.Quitter.__call__ = _wrap_exit(_sitebuiltins.Quitter.__call__)  # type: ignore[method-assign]
