"""Which of a job's changes may be stored, so that half a checkpoint never replaces a whole one."""

import json
import math
import posixpath
import re
import zipfile
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from trainprobe.workspace.changes import Entries, Entry

#: A file that changed this recently may have more of its checkpoint still to come.
SETTLING_SECONDS = 1
# How long any busy file holds up the others, and how long a busy checkpoint does.
_PATIENCE_SECONDS, _CHECKPOINT_PATIENCE_SECONDS = 10, 300
_LARGE_BYTES = 10_000_000
# These stay open, and any state of one is worth having.
_LOG = re.compile(
    r"\.(log|txt|out|err|csv|tsv|jsonl|wandb|lock|db|sqlite3?)(-wal|-shm)?$|tfevents", re.IGNORECASE
)
_CHECKPOINT = re.compile(r"\.(pth?|ckpt|safetensors|bin|distcp|pkl|np[yz]|tar)$", re.IGNORECASE)
_CHECKPOINT_FOLDER = re.compile(r"(^|checkpoint|ckpt|epoch|step|iter\w*)[-_=]?\d+", re.IGNORECASE)


def is_log(key: str) -> bool:
    return bool(_LOG.search(key))


def is_checkpoint(key: str, entry: Entry | None) -> bool:
    is_large = entry is not None and entry.size >= _LARGE_BYTES
    return (is_large and not is_log(key)) or bool(_CHECKPOINT.search(key))


def must_wait(changed: Entries, open_keys: Container[str], now: float, waited: float) -> bool:
    """Whether to wait for a quieter moment, as a checkpoint may consist of several files.

    A small file that changes with each step soon stops counting.
    """
    for key, entry in changed.items():
        is_open, is_fresh = key in open_keys, now - entry.modified < SETTLING_SECONDS
        if entry.kind == "file" and not is_log(key) and (is_open or is_fresh):
            is_vital = is_checkpoint(key, entry) if is_open else entry.size >= _LARGE_BYTES
            if waited < (_CHECKPOINT_PATIENCE_SECONDS if is_vital else _PATIENCE_SECONDS):
                return True
    return False


def broken(folder: Path, changed: Entries, stored: Entries) -> Iterator[str]:
    """While `open` empties a large file, that has its old time, and is not yet listed as open."""
    for key, entry in changed.items():
        if entry.kind == "file" and not is_log(key):
            was_emptied = not entry.size and key in stored and stored[key].size
            if was_emptied or (is_checkpoint(key, entry) and is_whole(folder / key) is False):
                yield key


def is_whole(file: Path) -> bool | None:
    """Whether a file ends as its format says. `None` if it is neither a zip file, as torch
    writes, nor safetensors."""
    with file.open("rb") as opened:
        start = opened.read(9)
        if start.startswith(b"PK\x03\x04"):
            return zipfile.is_zipfile(opened)
        if not start and _CHECKPOINT.search(file.name):
            return False
        if file.suffix != ".safetensors" or start[8:] != b"{":
            return None
        length = min(int.from_bytes(start[:8], "little"), file.stat().st_size)
        try:
            tensors = json.loads(b"{" + opened.read(max(0, length - 1))).values()
            ends = [each["data_offsets"][1] for each in tensors if "data_offsets" in each]
        except (ValueError, TypeError, LookupError):
            return False
        return bool(file.stat().st_size == 8 + length + max(ends, default=0))


def with_their_checkpoints(
    cut: Mapping[str, float], changed: Entries, tops: Container[str]
) -> set[str]:
    """The files that were `cut` off, and those that were saved with them.

    `cut` gives the time at which each was begun. Files directly in one of `tops` stand alone.
    """
    held = set(cut)
    for key, began in cut.items():
        folder = posixpath.dirname(key)
        if folder not in tops:
            numbered = _numbered_folder(folder, tops)
            since = -math.inf if numbered else began - 2 * SETTLING_SECONDS
            inside = _inside(changed, numbered or folder)
            held.update(k for k in inside if changed[k].modified >= since and not is_log(k))
            held.update([numbered] if numbered in changed else [])
    return held


def _numbered_folder(folder: str, tops: Container[str]) -> str | None:
    """The outermost that is named as one checkpoint, such as `checkpoint-500`."""
    found = None
    while folder and folder not in tops:
        found = folder if _CHECKPOINT_FOLDER.fullmatch(posixpath.basename(folder)) else found
        folder = posixpath.dirname(folder)
    return found


def _inside(keys: Iterable[str], folder: str) -> list[str]:
    return [key for key in keys if key.startswith(f"{folder}/")]
