"""Bringing a spool file that an earlier release left up to today's format."""

import contextlib
import json
from pathlib import Path
from typing import Any

from trainprobe_common.files import draft_of


def add_times(path: Path) -> None:
    """Format 1 does not say when a segment began or a batch was written, but its points do.

    Raises `filelock.Timeout` while the file's process lives.
    """
    from filelock import FileLock

    with FileLock(path.with_suffix(".lock"), timeout=0):
        first, *lines = path.read_bytes().splitlines()
        header, batches = json.loads(first), []
        if header["start"].get("began_at") is not None:  # another process was first
            return
        for line in lines:
            with contextlib.suppress(ValueError):  # a crash cut it short
                batches.append(json.loads(line))
        times = [_times(batch) for batch in batches]
        at = min((min(each) for each in times if each), default=path.stat().st_mtime)
        header["start"]["began_at"] = at
        for batch, logged in zip(batches, times, strict=True):
            batch["at"] = at = max([at, *logged])
        with draft_of(path, 0o600) as draft:
            draft.write_text("".join(f"{json.dumps(each)}\n" for each in (header, *batches)))


def _times(batch: dict[str, Any]) -> list[float]:
    columns = (event.get("numbers", {}).get("time", []) for event in batch["events"])
    return [at for column in columns for at in column if isinstance(at, float) and at > 0]
