"""Warnings for code that runs at every training step."""

import logging

log = logging.getLogger(__name__)
_MAX_WARNINGS = 100


class WarnOnce:
    """A callable that logs each distinct warning only once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def __call__(self, message: str) -> None:
        if message not in self._logged and len(self._logged) < _MAX_WARNINGS:
            self._logged.add(message)
            log.warning("trainprobe: %s.", message)
