"""Decides which changes may be stored, so that a partial checkpoint never replaces a good one."""

import json
import math
import posixpath
import re
import zipfile
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path

from trainprobe.workspace.changes import PathEntries, PathEntry

#: If a file changed this recently, more files of the same checkpoint may follow.
SETTLING_SECONDS = 1
# How long an upload waits for a file that is being written, and for a checkpoint.
_WAIT_SECONDS, _CHECKPOINT_WAIT_SECONDS = 10, 300
_LARGE_BYTES = 10_000_000
# Logs stay open for the whole run, and are worth storing at any point.
_LOG = re.compile(
    r"\.(log|txt|out|err|csv|tsv|jsonl|wandb|lock|db|sqlite3?)(-wal|-shm)?$|tfevents", re.IGNORECASE
)
_CHECKPOINT = re.compile(r"\.(pth?|ckpt|safetensors|bin|distcp|pkl|np[yz]|tar)$", re.IGNORECASE)
_CHECKPOINT_FOLDER = re.compile(r"(^|checkpoint|ckpt|epoch|step|iter\w*)[-_=]?\d+", re.IGNORECASE)


def is_log(key: str) -> bool:
    return bool(_LOG.search(key))


def is_checkpoint(key: str, entry: PathEntry | None) -> bool:
    is_large = entry is not None and entry.size >= _LARGE_BYTES
    return (is_large and not is_log(key)) or bool(_CHECKPOINT.search(key))


def should_wait(changed: PathEntries, open_keys: Container[str], now: float, waited: float) -> bool:
    """Return whether to delay the upload, since a checkpoint may consist of several files.

    The wait is bounded, so that a small file that changes at every step cannot block uploads.
    """
    for key, entry in changed.items():
        is_open, is_fresh = key in open_keys, now - entry.modified < SETTLING_SECONDS
        if entry.kind == "file" and not is_log(key) and (is_open or is_fresh):
            is_important = is_checkpoint(key, entry) if is_open else entry.size >= _LARGE_BYTES
            if waited < (_CHECKPOINT_WAIT_SECONDS if is_important else _WAIT_SECONDS):
                return True
    return False


def incomplete_files(folder: Path, changed: PathEntries, stored: PathEntries) -> Iterator[str]:
    """Yield the files that are truncated, although they are not seen to be open.

    While `open` truncates a large file, the file keeps its old time and is not yet listed as open.
    """
    for key, entry in changed.items():
        if entry.kind == "file" and not is_log(key):
            was_emptied = not entry.size and key in stored and stored[key].size
            if was_emptied or (is_checkpoint(key, entry) and is_complete(folder / key) is False):
                yield key


def is_complete(file: Path) -> bool | None:
    """Return whether a file ends as its format requires.

    Returns `None` for formats other than zip (which torch writes) and safetensors.
    """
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


def expand_to_checkpoints(
    interrupted: Mapping[str, float], changed: PathEntries, tops: Container[str]
) -> set[str]:
    """Return the `interrupted` files, and the other files of the same checkpoints.

    `interrupted` gives the time at which each write began. A file that lies directly in one of
    `tops` belongs with no other.
    """
    held = set(interrupted)
    for key, began in interrupted.items():
        folder = posixpath.dirname(key)
        if folder not in tops:
            numbered = _numbered_folder(folder, tops)
            since = -math.inf if numbered else began - 2 * SETTLING_SECONDS
            inside = _inside(changed, numbered or folder)
            held.update(k for k in inside if changed[k].modified >= since and not is_log(k))
            held.update([numbered] if numbered in changed else [])
    return held


def _numbered_folder(folder: str, tops: Container[str]) -> str | None:
    """Return the outermost folder that is named like one checkpoint, such as `checkpoint-500`."""
    found = None
    while folder and folder not in tops:
        found = folder if _CHECKPOINT_FOLDER.fullmatch(posixpath.basename(folder)) else found
        folder = posixpath.dirname(folder)
    return found


def _inside(keys: Iterable[str], folder: str) -> list[str]:
    return [key for key in keys if key.startswith(f"{folder}/")]
