"""Copy a process's console output, mask its secrets, and keep it within the size limit."""

import contextlib
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from trainprobe_common import limits
from trainprobe_common.schemas import Console

_TAIL_CHARACTERS = 50_000
_HEAD_CHARACTERS = limits.CONSOLE_CHARACTERS - 2 * _TAIL_CHARACTERS
_EVENT_CHARACTERS = 10_000
# An unfinished line, such as a progress bar, is recorded this often. A week of it fits in the
# limit.
_UNFINISHED_LINE_SECONDS = 30
_UP_AND_DOWN = "\x1b[A\n"


class ConsoleCap:
    """Limits the size of a run's output by keeping only its start and its end."""

    def __init__(self) -> None:
        self._seen = self._admitted = 0
        self._tail = ""

    def admit(self, text: str) -> list[Console]:
        """Return the part of `text` to send now. Past the limit, keep only the tail for later."""
        room = _HEAD_CHARACTERS - self._admitted
        self._seen += len(text)
        self._admitted += min(room, len(text))
        self._tail = (self._tail + text[room:])[-_TAIL_CHARACTERS:]
        return _console_events(text[:room])

    def ending(self) -> list[Console]:
        """Return the tail to send after the process ends, with a note of how much was dropped."""
        lost = self._seen - self._admitted - len(self._tail)
        gap = f"\n[trainprobe left out {lost:,} characters of output]\n" if lost else ""
        return _console_events(gap + self._tail)


class Lines:
    """Buffers text and returns complete lines, so that no secret is split before it is masked.

    Of a line that a progress bar redraws, only the last state is kept. One thread may call `add`
    while another calls `take`.
    """

    def __init__(self) -> None:
        self._written: deque[str] = deque()
        self._unfinished, self._unfinished_since = "", 0.0
        self.add = self._written.append

    def take(self, everything: bool) -> str:
        """Remove and return the complete lines, and with `everything` the unfinished one too."""
        fresh = "".join([self._written.popleft() for _ in range(len(self._written))])
        if not self._unfinished:
            self._unfinished_since = time.monotonic()
        *lines, self._unfinished = _last_drawn_lines(self._unfinished + fresh)
        text = "".join(f"{line}\n" for line in lines)
        waited = time.monotonic() - self._unfinished_since
        is_overdue = not lines and waited > _UNFINISHED_LINE_SECONDS
        if everything or is_overdue or len(self._unfinished) > _EVENT_CHARACTERS:
            text, self._unfinished = text + self._unfinished, ""
        return text


class ConsoleCapture:
    """Records a copy of what this process writes to `sys.stdout` and `sys.stderr`."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        streams = {id(stream): stream for stream in (sys.stdout, sys.stderr) if stream}
        self._tees = [_Tee(stream) for stream in streams.values()]
        self._mask, self._cap = mask, ConsoleCap()
        self._is_closed = self._has_ended = False

    def take(self, everything: bool) -> list[Console]:
        is_last = self._is_closed and not self._has_ended
        text = "".join(tee.lines.take(everything) for tee in self._tees)
        events = self._cap.admit(self._mask(text)) if text else []
        self._has_ended |= is_last
        return events + self._cap.ending() if is_last else events

    def close(self) -> None:
        for tee in self._tees:
            tee.close()
        self._is_closed = True


class _Tee:
    """Replaces a stream's `write` method, since logging and tqdm may already hold the stream."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._write = stream, stream.write
        self._pid: int | None = os.getpid()
        self.lines = Lines()
        with contextlib.suppress(AttributeError):
            stream.write = self

    def __call__(self, text: Any, /) -> Any:
        if self._pid == os.getpid() and isinstance(text, str):
            self.lines.add(text)
        return self._write(text)

    def close(self) -> None:
        self._pid = None
        if self._stream.write is self:  # otherwise a later tee has wrapped this one
            self._stream.write = self._write


def without_redraws(text: str) -> str:
    r"""Reduce each line to the state in which it was last drawn.

    >>> without_redraws("\r0/2\n\r1/9\x1b[A\n\r9/9\x1b[A\r2/2\r\ndone\n")
    '0/2\n2/2\ndone\n'
    """
    return "\n".join(line.strip("\r") for line in _last_drawn_lines(text))


def _last_drawn_lines(text: str) -> list[str]:
    """Split text into lines. A nested progress bar's moves down and up again add no line."""
    while _UP_AND_DOWN in text:
        text = text.replace(_UP_AND_DOWN, "")
    return [_last_drawn_state(line) for line in text.split("\n")]


def _last_drawn_state(line: str) -> str:
    """Drop what a progress bar has overwritten after a carriage return."""
    return line[max(0, line.rfind("\r", 0, len(line.rstrip("\r")))) :]


def _console_events(text: str) -> list[Console]:
    starts = range(0, len(text), _EVENT_CHARACTERS)
    return [Console(text=text[start : start + _EVENT_CHARACTERS]) for start in starts]
