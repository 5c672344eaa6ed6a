"""A job's console output on its way to the server: masked, and kept within the limit."""

from trainprobe_common import limits

_TAIL_CHARACTERS = 50_000
_HEAD_CHARACTERS = limits.CONSOLE_CHARACTERS - 2 * _TAIL_CHARACTERS


class Mask:
    """Hides secrets, also those that arrive in two pieces."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._held = ""

    def whole(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[masked]")
        return text

    def piece(self, text: str) -> str:
        """Holds back an ending that could be the start of a secret."""
        text = self.whole(self._held + text)
        starts = (n for s in self._secrets for n in range(1, len(s)) if text.endswith(s[:n]))
        cut = len(text) - max(starts, default=0)
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        return self._held


class ConsoleCap:
    """Keeps the start and the end of output that is too long."""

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
