"""Keeping a job's console output within the limit: its start, and its end."""

from trainprobe_client import limits

_TAIL_CHARACTERS = 50_000
_HEAD_CHARACTERS = limits.CONSOLE_CHARACTERS - 2 * _TAIL_CHARACTERS


class ConsoleCap:
    def __init__(self) -> None:
        self._seen = 0
        self._tail = ""

    def admit(self, text: str) -> str:
        """The part of this text to pass on now."""
        room = max(0, _HEAD_CHARACTERS - self._seen)
        self._seen += len(text)
        self._tail = (self._tail + text[room:])[-_TAIL_CHARACTERS:]
        return text[:room]

    def ending(self) -> str:
        """What to pass on once the job is over."""
        lost = self._seen - _HEAD_CHARACTERS - len(self._tail)
        gap = f"\n[trainprobe left out {lost:,} characters of output]\n" if lost > 0 else ""
        return gap + self._tail
