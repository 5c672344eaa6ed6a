"""Hearing the signals that end a process, without changing what they do.

Python runs a handler only when the main thread is between instructions, and the program may put
its own in place of ours. So a thread also listens, on the interpreter's wake-up socket.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

#: Is given the signal, where the main thread stands, and whether the process is about to die.
Listener = Callable[[signal.Signals, FrameType | None, bool], None]
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A main thread that has not answered by then is stuck in native code, such as a collective.
_STUCK_SECONDS = 2


class _Handler:
    def __init__(self, previous: Any) -> None:
        self.previous, self.has_run = previous, threading.Event()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_run.set()
        # A later handler that calls this one has taken the decision over.
        is_fatal = self.previous == signal.SIG_DFL and signal.getsignal(number) is self
        _tell(number, frame, is_fatal)
        if is_fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            os._exit(128 + number)  # a container's first process outlives that
        elif callable(self.previous):
            self.previous(number, frame)


class _Wakeups:
    def __init__(self) -> None:
        self._reader, self.writer = socket.socketpair()
        self._reader.setblocking(False)
        self.writer.setblocking(False)
        self._turn = threading.RLock()
        threading.Thread(target=self._serve, name="trainprobe_signals", daemon=True).start()

    def read(self) -> list[int]:
        """Tell of the signals that went to another handler. Gives those that ours will get."""
        with self._turn:
            try:
                numbers = [number for number in self._reader.recv(4096) if number in _SIGNALS]
            except BlockingIOError:
                return []
            ours = [number for number in numbers if isinstance(signal.getsignal(number), _Handler)]
            for number in set(numbers) - set(ours):
                _tell(number, _main_frame(), False)
            return ours

    def _serve(self) -> None:
        while select.select([self._reader], [], []):
            for number in self.read():
                handler = signal.getsignal(number)
                if isinstance(handler, _Handler) and not handler.has_run.wait(_STUCK_SECONDS):
                    _tell(number, _main_frame(), handler.previous == signal.SIG_DFL)
                    if handler.previous == signal.SIG_DFL:
                        os._exit(128 + number)


_listeners: list[Listener] = []
_wakeups: _Wakeups | None = None


def listen(listener: Listener) -> None:
    """Only the main thread can install handlers. Elsewhere, this hears what is installed."""
    global _wakeups
    _listeners.append(listener)
    if threading.current_thread() is not threading.main_thread():
        return
    for number in _SIGNALS:
        present = signal.getsignal(number)
        if present not in (None, signal.SIG_IGN) and not isinstance(present, _Handler):
            signal.signal(number, _Handler(present))
    _wakeups = _wakeups or _Wakeups()
    if (other := signal.set_wakeup_fd(_wakeups.writer.fileno(), warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(other)  # an event loop has it


def catch_up() -> None:
    """Tell of a signal that has just gone to another handler, which may be ending the process."""
    if _wakeups:
        _wakeups.read()


def forget(listener: Listener) -> None:
    with contextlib.suppress(ValueError):
        _listeners.remove(listener)
    if not _listeners and threading.current_thread() is threading.main_thread():
        _uninstall()


def _tell(number: int, frame: FrameType | None, is_fatal: bool) -> None:
    for listener in list(_listeners):
        listener(signal.Signals(number), frame, is_fatal)


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _uninstall() -> None:
    for number in _SIGNALS:
        if isinstance(handler := signal.getsignal(number), _Handler):
            signal.signal(number, handler.previous)
    if _wakeups and (other := signal.set_wakeup_fd(-1)) != _wakeups.writer.fileno():
        signal.set_wakeup_fd(other)


def _after_fork() -> None:
    """A pool that terminates its workers must not end the parent's run."""
    global _wakeups
    _listeners.clear()
    _uninstall()
    _wakeups = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
