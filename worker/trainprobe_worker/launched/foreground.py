"""Running a command as the shell would have, while hearing what it prints."""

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
_PASSED_ON = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
_TICK_SECONDS = _WITNESS_SECONDS = 0.1
# More than a pipe holds. A process that the command left behind may go on printing for ever.
_LAST_READS = 64


class Foreground:
    """The command gets each signal once. Ctrl-C, Slurm and `timeout` signal every process
    themselves, which an idle witness shows by dying. Any other signal is passed on."""

    def __init__(self) -> None:
        self.stopped_by: signal.Signals | None = None
        self.stopped_at = 0.0
        self.on_stop: Callable[[signal.Signals], None] = lambda _: None
        self._arrived: list[signal.Signals] = []
        #: By the end that is read here, where its output belongs.
        self._outputs: dict[int, int] = {}

    def __enter__(self) -> Self:
        self._witness = _witness()
        wanted = [n for n in _PASSED_ON if signal.getsignal(n) != signal.SIG_IGN]  # as by nohup
        self._before = {n: signal.signal(n, self._hear) for n in wanted}
        self._before[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, self._resize)
        return self

    def __exit__(self, *_: object) -> None:
        self._witness.communicate()
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def run(self, words: list[str], variables: dict[str, str], hear: Callable[[str], None]) -> int:
        """`hear` is called several times a second, also with no text."""
        out = self._open(1)
        error = out if os.path.sameopenfile(1, 2) else self._open(2)
        self._resize()
        process = subprocess.Popen(words, env=variables, stdout=out, stderr=error, close_fds=False)
        for end in {out, error}:
            os.close(end)
        if self._arrived:  # before there was a command to get it
            process.send_signal(self._arrived.pop())
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while process.poll() is None:
            hear(decoder.decode(self._relay(_TICK_SECONDS)))
            self._pass_signals_on(process)
        for _ in range(_LAST_READS):
            hear(decoder.decode(self._relay(0)))
        return process.returncode

    def _open(self, target: int) -> int:
        """A terminal for a terminal, so that colours and progress bars stay."""
        ours, theirs = os.openpty() if os.isatty(target) else os.pipe()
        if os.isatty(theirs):
            tty.setraw(theirs)
        self._outputs[ours] = target
        return theirs

    def _relay(self, seconds: float) -> bytes:
        heard = b""
        for source in select.select(list(self._outputs), [], [], seconds)[0]:
            piece = b""
            with contextlib.suppress(OSError):  # how a terminal says that it is closed
                piece = os.read(source, 2**16)
            heard += piece
            if not (piece and _write(self._outputs[source], piece)):
                del self._outputs[source]
                os.close(source)
        return heard

    def _hear(self, number: int, _frame: Any) -> None:
        self._arrived.append(signal.Signals(number))
        if number in _STOPPING:
            self.stopped_by, self.stopped_at = signal.Signals(number), time.monotonic()

    def _pass_signals_on(self, process: "subprocess.Popen[bytes]") -> None:
        while self._arrived:
            number = self._arrived.pop(0)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._witness.wait(_WITNESS_SECONDS)
            if self._witness.returncode != -number:
                process.send_signal(number)
            else:  # `timeout` signals this process, and then its group
                self._arrived = [each for each in self._arrived if each != number]
            if self._witness.returncode is not None:
                self._witness.communicate()
                self._witness = _witness()
            if number in _STOPPING:
                self.on_stop(number)

    def _resize(self, *_: object) -> None:
        for source, target in self._outputs.items():
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(target, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(source, termios.TIOCSWINSZ, size)


def _witness() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PATH": os.defpath})


def _write(target: int, piece: bytes) -> bool:
    """Gives whether anyone still reads. A full disk or a closed terminal must not end training."""
    try:
        while piece:
            select.select([], [target], [])
            piece = piece[os.write(target, piece) :]
    except OSError as error:
        return not isinstance(error, BrokenPipeError)
    return True
