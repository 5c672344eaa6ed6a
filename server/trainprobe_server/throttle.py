"""Rate-limiting failed sign-ins."""

import threading
import time
from collections import deque

from trainprobe_server.errors import TooMany

FAILURES_PER_MINUTE = 10


class Throttle:
    """Counts the recent failures of each address, in this server process only."""

    def __init__(self) -> None:
        self._failures: deque[tuple[float, str]] = deque(maxlen=10_000)
        self._lock = threading.Lock()

    def check(self, address: str) -> None:
        since = time.monotonic() - 60
        with self._lock:
            recent = sum(at > since and who == address for at, who in self._failures)
        if recent >= FAILURES_PER_MINUTE:
            raise TooMany("Too many sign-ins failed from this address. Wait a minute.")

    def note_failure(self, address: str) -> None:
        with self._lock:
            self._failures.append((time.monotonic(), address))
