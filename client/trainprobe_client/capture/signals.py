"""Observe the signals that end a process, without changing their effect.

Python runs a handler only when the main thread is between instructions, and the program may replace
our handler with its own. So a thread also reads the interpreter's wake-up socket.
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

#: Receives the signal, the main thread's frame, and whether the process is about to die.
Listener = Callable[[signal.Signals, FrameType | None, bool], None]
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A main thread that has not run the handler by then is stuck in native code, such as a collective.
_STUCK_SECONDS = 2


class _SignalHandler:
    """Notifies the listeners, and then does what the previous handler would have done."""

    def __init__(self, previous: Any) -> None:
        self.previous, self.has_run = previous, threading.Event()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_run.set()
        # If a later handler is calling this one, that handler decides whether the process dies.
        is_fatal = self.previous == signal.SIG_DFL and signal.getsignal(number) is self
        _notify(number, frame, is_fatal)
        if is_fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            os._exit(128 + number)  # PID 1 in a container survives the signal
        elif callable(self.previous):
            self.previous(number, frame)


class _WakeupReader:
    """Reads signal numbers from the interpreter's wake-up socket, in a thread."""

    def __init__(self) -> None:
        self._reader, self.writer = socket.socketpair()
        self._reader.setblocking(False)
        self.writer.setblocking(False)
        self._lock = threading.RLock()
        threading.Thread(target=self._serve, name="trainprobe_signals", daemon=True).start()

    def read(self) -> list[int]:
        """Report the signals that went to another handler, and return those that go to ours."""
        with self._lock:
            try:
                numbers = [number for number in self._reader.recv(4096) if number in _SIGNALS]
            except BlockingIOError:
                return []
            ours = [
                number for number in numbers if isinstance(signal.getsignal(number), _SignalHandler)
            ]
            for number in set(numbers) - set(ours):
                _notify(number, _main_frame(), False)
            return ours

    def _serve(self) -> None:
        while select.select([self._reader], [], []):
            for number in self.read():
                handler = signal.getsignal(number)
                if isinstance(handler, _SignalHandler) and not handler.has_run.wait(_STUCK_SECONDS):
                    _notify(number, _main_frame(), handler.previous == signal.SIG_DFL)
                    if handler.previous == signal.SIG_DFL:
                        os._exit(128 + number)


_listeners: list[Listener] = []
_wakeups: _WakeupReader | None = None


def add_listener(listener: Listener) -> None:
    """Register a listener. Only a call from the main thread can install the signal handlers."""
    global _wakeups
    _listeners.append(listener)
    if threading.current_thread() is not threading.main_thread():
        return
    for number in _SIGNALS:
        current = signal.getsignal(number)
        if current not in (None, signal.SIG_IGN) and not isinstance(current, _SignalHandler):
            signal.signal(number, _SignalHandler(current))
    _wakeups = _wakeups or _WakeupReader()
    if (other := signal.set_wakeup_fd(_wakeups.writer.fileno(), warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(other)  # an event loop is using it


def dispatch_pending() -> None:
    """Report any signal that has just gone to another handler, which may be ending the process."""
    if _wakeups:
        _wakeups.read()


def remove_listener(listener: Listener) -> None:
    with contextlib.suppress(ValueError):
        _listeners.remove(listener)
    if not _listeners and threading.current_thread() is threading.main_thread():
        _uninstall()


def _notify(number: int, frame: FrameType | None, is_fatal: bool) -> None:
    for listener in list(_listeners):
        listener(signal.Signals(number), frame, is_fatal)


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _uninstall() -> None:
    for number in _SIGNALS:
        if isinstance(handler := signal.getsignal(number), _SignalHandler):
            signal.signal(number, handler.previous)
    if _wakeups and (other := signal.set_wakeup_fd(-1)) != _wakeups.writer.fileno():
        signal.set_wakeup_fd(other)


def _after_fork() -> None:
    """Drop the parent's listeners, so that a pool that terminates its workers ends no run."""
    global _wakeups
    _listeners.clear()
    _uninstall()
    _wakeups = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
