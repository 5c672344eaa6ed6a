"""Runs a command as the shell would, while capturing what it prints."""

import codecs
import contextlib
import fcntl
import os
import select
import signal
import subprocess
import termios
import time
import tty
from collections.abc import Callable
from typing import Any, Self

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_FORWARDED = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_TICK_SECONDS = _SENTINEL_SECONDS = 0.1
# Enough to empty a pipe. It is bounded, because a process left behind may print forever.
_FINAL_READS = 64


class Foreground:
    """Runs a command so that it receives each signal exactly once.

    Ctrl-C, Slurm and `timeout` signal every process directly, so forwarding those signals would
    deliver them twice. An idle sentinel process beside it tells the cases apart: if a signal has
    killed it, the command has received that signal too. Any other signal is forwarded.
    """

    def __init__(self) -> None:
        self.stopped_by: signal.Signals | None = None
        self.stopped_at = 0.0
        self.on_stop: Callable[[signal.Signals], None] = lambda _: None
        self._pending_signals: list[signal.Signals] = []
        #: Maps each descriptor that is read here to the one to which its output is copied.
        self._outputs: dict[int, int] = {}

    def __enter__(self) -> Self:
        self._sentinel = _start_sentinel()
        wanted = [n for n in _FORWARDED if signal.getsignal(n) != signal.SIG_IGN]  # as by nohup
        self._previous_handlers = {n: signal.signal(n, self._on_signal) for n in wanted}
        self._previous_handlers[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, self._resize)
        return self

    def __exit__(self, *_: object) -> None:
        self._sentinel.communicate()
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def run(
        self, words: list[str], variables: dict[str, str], on_output: Callable[[str], None]
    ) -> int:
        """Run the command and return its status.

        `on_output` is called several times a second, with an empty string if there is no new
        output.
        """
        out = self._open_output(1)
        error = out if os.path.sameopenfile(1, 2) else self._open_output(2)
        self._resize()
        process = subprocess.Popen(words, env=variables, stdout=out, stderr=error, close_fds=False)
        for end in {out, error}:
            os.close(end)
        if self._pending_signals:  # it arrived before the command existed
            process.send_signal(self._pending_signals.pop())
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while process.poll() is None:
            on_output(decoder.decode(self._relay(_TICK_SECONDS)))
            self._forward_signals(process)
        for _ in range(_FINAL_READS):
            on_output(decoder.decode(self._relay(0)))
        return process.returncode

    def _open_output(self, target: int) -> int:
        """Return a descriptor that relays to `target`. A terminal gets a pty, to keep colours."""
        reader, writer = os.openpty() if os.isatty(target) else os.pipe()
        if os.isatty(writer):
            tty.setraw(writer)
        self._outputs[reader] = target
        return writer

    def _relay(self, seconds: float) -> bytes:
        output = b""
        for source in select.select(list(self._outputs), [], [], seconds)[0]:
            chunk = b""
            with contextlib.suppress(OSError):  # a closed pty raises in place of returning EOF
                chunk = os.read(source, 2**16)
            output += chunk
            if not (chunk and _write(self._outputs[source], chunk)):
                del self._outputs[source]
                os.close(source)
        return output

    def _on_signal(self, number: int, _frame: Any) -> None:
        self._pending_signals.append(signal.Signals(number))
        if number in _STOPPING:
            self.stopped_by, self.stopped_at = signal.Signals(number), time.monotonic()

    def _forward_signals(self, process: "subprocess.Popen[bytes]") -> None:
        while self._pending_signals:
            number = self._pending_signals.pop(0)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._sentinel.wait(_SENTINEL_SECONDS)
            if self._sentinel.returncode != -number:
                process.send_signal(number)
            else:  # `timeout` signals this process, and then its group
                self._pending_signals = [each for each in self._pending_signals if each != number]
            if self._sentinel.returncode is not None:
                self._sentinel.communicate()
                self._sentinel = _start_sentinel()
            if number in _STOPPING:
                self.on_stop(number)

    def _resize(self, *_: object) -> None:
        for source, target in self._outputs.items():
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(target, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(source, termios.TIOCSWINSZ, size)


def _start_sentinel() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PATH": os.defpath})


def _write(target: int, chunk: bytes) -> bool:
    """Write, and return whether the reader is still there. A full disk must not end training."""
    try:
        while chunk:
            select.select([], [target], [])
            chunk = chunk[os.write(target, chunk) :]
    except OSError as error:
        return not isinstance(error, BrokenPipeError)
    return True
