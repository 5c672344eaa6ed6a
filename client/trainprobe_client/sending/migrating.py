"""Upgrade a spool file from an earlier release to the current format."""

import contextlib
import json
from pathlib import Path
from typing import Any

from trainprobe_common.files import atomic_write


def add_times(path: Path) -> None:
    """Add the times of the segment and its batches, which format 1 lacks, from those of its points.

    Raises `filelock.Timeout` if the process that owns the file is still alive.
    """
    from filelock import FileLock

    with FileLock(path.with_suffix(".lock"), timeout=0):
        first, *lines = path.read_bytes().splitlines()
        header, batches = json.loads(first), []
        if header["start"].get("began_at") is not None:  # another process has upgraded it
            return
        for line in lines:
            with contextlib.suppress(ValueError):  # a crash cut it short
                batches.append(json.loads(line))
        times = [_point_times(batch) for batch in batches]
        at = min((min(each) for each in times if each), default=path.stat().st_mtime)
        header["start"]["began_at"] = at
        for batch, logged in zip(batches, times, strict=True):
            batch["at"] = at = max([at, *logged])
        with atomic_write(path, 0o600) as draft:
            draft.write_text("".join(f"{json.dumps(each)}\n" for each in (header, *batches)))


def _point_times(batch: dict[str, Any]) -> list[float]:
    columns = (event.get("numbers", {}).get("time", []) for event in batch["events"])
    return [at for column in columns for at in column if isinstance(at, float) and at > 0]
