"""Console output on its way to the server: copied, masked, and kept within the limit."""

import contextlib
import os
import sys
import time
from collections import deque
from typing import Any

from trainprobe.redaction import Mask
from trainprobe_common import limits
from trainprobe_common.schemas import Console

_TAIL_CHARACTERS = 50_000
_HEAD_CHARACTERS = limits.CONSOLE_CHARACTERS - 2 * _TAIL_CHARACTERS
_EVENT_CHARACTERS = 10_000
# A progress bar is recorded this often, so that a week of it stays within the limit.
_UNFINISHED_LINE_SECONDS = 30
_UP_AND_DOWN = "\x1b[A\n"


class ConsoleCap:
    """Keeps the start and the end of output that is too long."""

    def __init__(self) -> None:
        self._seen = self._admitted = 0
        self._tail = ""

    def admit(self, text: str) -> list[Console]:
        """The part of this text to pass on now."""
        room = _HEAD_CHARACTERS - self._admitted
        self._seen += len(text)
        self._admitted += min(room, len(text))
        self._tail = (self._tail + text[room:])[-_TAIL_CHARACTERS:]
        return _events(text[:room])

    def ending(self) -> list[Console]:
        """What to pass on once the process is over."""
        lost = self._seen - self._admitted - len(self._tail)
        gap = f"\n[trainprobe left out {lost:,} characters of output]\n" if lost else ""
        return _events(gap + self._tail)


class Lines:
    """Gives text back in whole lines, so that no secret is cut in two, and with only the last
    state of a line that a progress bar redraws. One thread may add while another takes."""

    def __init__(self) -> None:
        self._written: deque[str] = deque()
        self._unfinished, self._since = "", 0.0
        self.add = self._written.append

    def take(self, everything: bool) -> str:
        fresh = "".join([self._written.popleft() for _ in range(len(self._written))])
        if not self._unfinished:
            self._since = time.monotonic()
        *lines, self._unfinished = _last_drawn_lines(self._unfinished + fresh)
        text = "".join(f"{line}\n" for line in lines)
        is_overdue = not lines and time.monotonic() - self._since > _UNFINISHED_LINE_SECONDS
        if everything or is_overdue or len(self._unfinished) > _EVENT_CHARACTERS:
            text, self._unfinished = text + self._unfinished, ""
        return text


class ConsoleCapture:
    """What this process writes to `sys.stdout` and `sys.stderr`, which still gets there."""

    def __init__(self, mask: Mask) -> None:
        streams = {id(stream): stream for stream in (sys.stdout, sys.stderr) if stream}
        self._tees = [_Tee(stream) for stream in streams.values()]
        self._mask, self._cap = mask, ConsoleCap()
        self._is_closed = self._has_ended = False

    def take(self, everything: bool) -> list[Console]:
        is_last = self._is_closed and not self._has_ended
        text = "".join(tee.lines.take(everything) for tee in self._tees)
        events = self._cap.admit(self._mask.whole(text)) if text else []
        self._has_ended |= is_last
        return events + self._cap.ending() if is_last else events

    def close(self) -> None:
        for tee in self._tees:
            tee.close()
        self._is_closed = True


class _Tee:
    """Wraps the stream's `write`, and not the stream: logging and tqdm may already hold that."""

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
        if self._stream.write is self:  # if not, another tee stands in front, and calls this one
            self._stream.write = self._write


def without_redraws(text: str) -> str:
    r"""Each line as it was last drawn.

    >>> without_redraws("\r0/2\n\r1/9\x1b[A\n\r9/9\x1b[A\r2/2\r\ndone\n")
    '0/2\n2/2\ndone\n'
    """
    return "\n".join(line.strip("\r") for line in _last_drawn_lines(text))


def _last_drawn_lines(text: str) -> list[str]:
    """A nested bar goes down to its line and up again for each redraw, which makes no new line."""
    while _UP_AND_DOWN in text:
        text = text.replace(_UP_AND_DOWN, "")
    return [_last_drawn(line) for line in text.split("\n")]


def _last_drawn(line: str) -> str:
    """A progress bar redraws its line after each carriage return."""
    return line[max(0, line.rfind("\r", 0, len(line.rstrip("\r")))) :]


def _events(text: str) -> list[Console]:
    starts = range(0, len(text), _EVENT_CHARACTERS)
    return [Console(text=text[start : start + _EVENT_CHARACTERS]) for start in starts]
