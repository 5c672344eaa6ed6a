"""Encode logged media: histograms become events, and everything else files in the outbox."""

import hashlib
import math
import re
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .media import Histogram, MediaItem
from .outbox import Item, add_entry
from .warn_once import WarnOnce

FOLDER = "logged"
MAX_LIST_LENGTH, MAX_NAMES = 128, 5000
MAX_WAITING_BYTES = 500_000_000
_KEY_CHARACTERS, _CAPTION_CHARACTERS = 200, 2000
_FILES_PER_ENTRY = 1000
# The same thread writes the points, which must not wait long behind the media.
_MAX_WRITE_SECONDS = 0.25


def describe(key: object, media: MediaItem, step: float, position: int = 0) -> dict[str, Any]:
    """Return the fields of a `histogram` event, or those of a `NewFile` except for its pieces.

    `position` is the item's index in a list that was logged as one value.

    >>> describe("val/sample", MediaItem(b"", ".png"), 3, position=1)["path"]
    'logged/val/sample.1.png'
    """
    key = _printable(str(key))[:_KEY_CHARACTERS].strip() or "(no name)"
    if isinstance(media, Histogram):
        counts, edges = media.binned()
        return {"type": "histogram", "key": key, "step": step, "counts": counts, "edges": edges}
    name = "/".join(re.sub(r"[^\w =@+-]", "_", part)[:60] or "_" for part in key.split("/"))
    if name != key:  # two keys must not share a file
        name += "~" + hashlib.sha256(key.encode()).hexdigest()[:6]
    path = f"{FOLDER}/{name}{f'.{position}' if position else ''}{media.suffix}"
    caption = _printable(media.caption[:_CAPTION_CHARACTERS])
    return {"path": path, "key": key, "step": step, "caption": caption}


class _LoggedMedia(NamedTuple):
    key: object
    media: MediaItem
    position: int
    #: A number, or a copy of a tensor.
    step: Any
    is_relative: bool


class MediaLog:
    """Buffers media. The training thread calls `add`, another calls `write`, and neither raises."""

    def __init__(self, outbox: Path, prefix: str = "") -> None:
        self._outbox, self._warn_once, self._prefix = outbox, WarnOnce(), prefix
        self._logged: deque[_LoggedMedia] = deque()
        # Each counter is written by only one thread, so they need no lock.
        self._added_bytes = self._written_bytes = 0
        self._names: set[str] = set()
        #: Whether any item so far needs the outbox, as all but histograms do.
        self.has_files = False

    @property
    def is_behind(self) -> bool:
        return bool(self._logged)

    def add(self, key: object, media: Sequence[MediaItem], step: Any, *, relative: bool) -> None:
        if len(media) > MAX_LIST_LENGTH:
            self._warn_once(f"`{key}` keeps only the first {MAX_LIST_LENGTH} of each list")
        if self._added_bytes - self._written_bytes > MAX_WAITING_BYTES:
            self._warn_once(f"some of `{key}` is left out: it comes faster than it can be encoded")
            return
        for position, each in enumerate(media[:MAX_LIST_LENGTH]):
            self._added_bytes += each.size
            self.has_files |= not isinstance(each, Histogram)
            self._logged.append(_LoggedMedia(key, each, position, step, relative))

    def write(self, everything: bool) -> list[dict[str, Any]]:
        """Encode media for a short while, or all with `everything`. Return the histogram events."""
        deadline = math.inf if everything else time.monotonic() + _MAX_WRITE_SECONDS
        events: list[dict[str, Any]] = []
        files: list[Item] = []
        while self._logged and time.monotonic() < deadline:
            logged = self._logged.popleft()
            try:
                description = self._describe(logged)
                if isinstance(logged.media, Histogram):
                    events.append(description)
                else:
                    files.append((description, logged.media.encode()))
            except Exception as error:  # the value's own code may raise anything
                self._warn_once(f"`{logged.key}` is left out: {str(error).partition(chr(10))[0]}")
            self._written_bytes += logged.media.size
        try:
            for start in range(0, len(files), _FILES_PER_ENTRY):
                add_entry(self._outbox, FOLDER, files[start : start + _FILES_PER_ENTRY])
        except OSError as error:
            self._warn_once(f"some media are left out: {error.strerror}")
        return events

    def _describe(self, logged: _LoggedMedia) -> dict[str, Any]:
        key, media, position, step, is_relative = logged
        if not math.isfinite(step := float(step)):
            raise ValueError("its step is not a finite number")
        if isinstance(media, Histogram):
            description = describe(f"{key}/{position}" if position else key, media, step)
        else:
            description = describe(f"{self._prefix}{key}", media, step, position)
        if (name := description.get("path", description["key"])) not in self._names:
            if len(self._names) >= MAX_NAMES:
                raise ValueError(f"a run may log media under {MAX_NAMES:,} names")
            self._names.add(name)
        return description | {"relative": is_relative}


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
