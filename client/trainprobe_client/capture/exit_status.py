"""What is ending this process. Python tells an exit handler neither the exception nor the status.

But the main program's frame shows whether it ran to its end, and only then is that assumed.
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
    """A `SystemExit` that Python has discarded, and its status with it."""


class NotedExit(SystemExit):
    """Raised in place of `SystemExit` by `sys.exit` and `exit`, while a run is open."""

    def __getattribute__(self, name: str) -> Any:
        # With no caller, it is the interpreter that asks: nothing has caught this exit.
        if name == "code" and sys._getframe().f_back is None:
            for program in _watched:
                program.error = self
        return super().__getattribute__(name)


class MainProgram:
    """Watches the program from now until `close`."""

    def __init__(self) -> None:
        #: What has ended the program, or the thread that made this, if that was seen.
        self.error: BaseException | None = None
        self._frame, self._thread = _main_frame(), threading.current_thread()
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

    def ending(self) -> BaseException | None:
        """For an exit handler. `None` if the program ran to its end."""
        frame = self._frame
        if self.error or hasattr(sys, "ps1"):  # a prompt survives its exceptions
            return self.error
        if frame and frame.f_code is _CHILD_MAIN:  # multiprocessing catches them all
            status = frame.f_locals.get("exitcode")  # set before exit handlers from Python 3.12.4
            return sys.exc_info()[1] if status is None else SystemExit(status)
        if frame and dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_"):
            return None
        return getattr(sys, "last_value", None) or UnknownExit()

    def escaping(self) -> BaseException | None:
        """The exception that is on its way out, as in a `finally` block. A caught one is not."""
        error = sys.exc_info()[1]
        if error is None or error is self._handled_before or error.__traceback__ is None:
            return None
        frame = error.__traceback__.tb_frame
        ahead = (i.opname for i in dis.get_instructions(frame.f_code) if i.offset > frame.f_lasti)
        endings = (name for name in ahead if name in ("POP_EXCEPT", "RERAISE", "RAISE_VARARGS"))
        return None if next(endings, None) == "POP_EXCEPT" else error

    def _on_thread_error(self, details: threading.ExceptHookArgs) -> None:
        if details.thread is self._thread:
            self.error = details.exc_value
        self._thread_hook(details)


def _main_frame() -> FrameType | None:
    """The main thread's outermost. A forked child's stack begins with its parent's."""
    main = threading.main_thread()
    if not (main.is_alive() and (frame := sys._current_frames().get(main.ident or 0))):
        return None
    stack = [each for each, _ in traceback.walk_stack(frame)]
    return next((each for each in stack if each.f_code is _CHILD_MAIN), stack[-1])


def _noting(plain_exit: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain_exit)
    def noting_exit(*args: Any, **kwargs: Any) -> None:
        try:
            plain_exit(*args, **kwargs)
        except SystemExit as plain:
            if not _watched or threading.current_thread() is not threading.main_thread():
                raise
            noted = NotedExit(*plain.args)
        else:
            return
        raise noted

    return noting_exit


_watched: list[MainProgram] = []
# On import, because `sys.exit(main())` looks the function up before `main` calls `track`.
sys.exit = _noting(sys.exit)
_sitebuiltins.Quitter.__call__ = _noting(_sitebuiltins.Quitter.__call__)  # type: ignore[method-assign]
