"""Warnings from code that runs at every step of a training."""

import logging

log = logging.getLogger(__name__)
_MOST = 100


class Complaints:
    """Call it with a warning. It gives each only once."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, complaint: str) -> None:
        if complaint not in self._given and len(self._given) < _MOST:
            self._given.add(complaint)
            log.warning("trainprobe: %s.", complaint)
