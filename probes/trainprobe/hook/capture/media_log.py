"""From logged media to files in the outbox, and to `histogram` events."""

import hashlib
import math
import re
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .complaints import Complaints
from .media import Histogram, Media
from .outbox import Item, add_entry

FOLDER = "logged"
MOST_IN_A_LIST, MOST_NAMES = 128, 5000
MOST_WAITING_BYTES = 500_000_000
_KEY_CHARACTERS, _CAPTION_CHARACTERS = 200, 2000
_FILES_PER_ENTRY = 1000
# Points are written by the same thread, and must not wait long.
_SECONDS_AT_A_TIME = 0.25


def describe(key: object, media: Media, step: float, place: int = 0) -> dict[str, Any]:
    """A `NewFile` but for its pieces; or a `histogram` event. `place` is its index in a list.

    >>> describe("val/sample", Media(b"", ".png"), 3, place=1)["path"]
    'logged/val/sample.1.png'
    """
    key = _printable(str(key))[:_KEY_CHARACTERS].strip() or "(no name)"
    if isinstance(media, Histogram):
        counts, edges = media.binned()
        return {"type": "histogram", "key": key, "step": step, "counts": counts, "edges": edges}
    name = "/".join(re.sub(r"[^\w =@+-]", "_", part)[:60] or "_" for part in key.split("/"))
    if name != key:  # two keys must not share a file
        name += "~" + hashlib.sha256(key.encode()).hexdigest()[:6]
    path = f"{FOLDER}/{name}{f'.{place}' if place else ''}{media.suffix}"
    caption = _printable(media.caption[:_CAPTION_CHARACTERS])
    return {"path": path, "key": key, "step": step, "caption": caption}


class _Logged(NamedTuple):
    key: object
    media: Media
    place: int
    #: A number, or a copy of a tensor.
    step: Any
    is_relative: bool


class MediaLog:
    """`add` is for the training thread, and `write` for another. Neither raises."""

    def __init__(self, outbox: Path, prefix: str = "") -> None:
        self._outbox, self._warn, self._prefix = outbox, Complaints(), prefix
        self._logged: deque[_Logged] = deque()
        # Each thread counts by itself, so they need no lock.
        self._added_bytes = self._written_bytes = 0
        self._names: set[str] = set()
        #: Whether anything is bound for the outbox.
        self.has_files = False

    @property
    def is_behind(self) -> bool:
        return bool(self._logged)

    def add(self, key: object, media: Sequence[Media], step: Any, *, relative: bool) -> None:
        if len(media) > MOST_IN_A_LIST:
            self._warn(f"`{key}` keeps only the first {MOST_IN_A_LIST} of each list")
        if self._added_bytes - self._written_bytes > MOST_WAITING_BYTES:
            self._warn(f"some of `{key}` is left out: it comes faster than it can be encoded")
            return
        for place, each in enumerate(media[:MOST_IN_A_LIST]):
            self._added_bytes += each.size
            self.has_files |= not isinstance(each, Histogram)
            self._logged.append(_Logged(key, each, place, step, relative))

    def write(self, everything: bool) -> list[dict[str, Any]]:
        """Gives the events."""
        deadline = math.inf if everything else time.monotonic() + _SECONDS_AT_A_TIME
        events: list[dict[str, Any]] = []
        files: list[Item] = []
        while self._logged and time.monotonic() < deadline:
            logged = self._logged.popleft()
            try:
                about = self._describe(logged)
                if isinstance(logged.media, Histogram):
                    events.append(about)
                else:
                    files.append((about, logged.media.encode()))
            except Exception as error:  # the value's own code may raise anything
                self._warn(f"`{logged.key}` is left out: {str(error).partition(chr(10))[0]}")
            self._written_bytes += logged.media.size
        try:
            for start in range(0, len(files), _FILES_PER_ENTRY):
                add_entry(self._outbox, FOLDER, files[start : start + _FILES_PER_ENTRY])
        except OSError as error:
            self._warn(f"some media are left out: {error.strerror}")
        return events

    def _describe(self, logged: _Logged) -> dict[str, Any]:
        key, media, place, step, is_relative = logged
        if not math.isfinite(step := float(step)):
            raise ValueError("its step is no finite number")
        if isinstance(media, Histogram):
            about = describe(f"{key}/{place}" if place else key, media, step)
        else:
            about = describe(f"{self._prefix}{key}", media, step, place)
        if (name := about.get("path", about["key"])) not in self._names:
            if len(self._names) >= MOST_NAMES:
                raise ValueError(f"a run may log media under {MOST_NAMES:,} names")
            self._names.add(name)
        return about | {"relative": is_relative}


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
