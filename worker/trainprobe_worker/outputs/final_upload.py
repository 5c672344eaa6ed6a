"""Uploads what is left in a workspace once its command has ended."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from trainprobe.workspace.changes import PathEntries
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_worker.outputs import naming, readiness
from trainprobe_worker.outputs.store import OutputStore, StepAt


class ExitRecord(BaseModel):
    """What is known of how a command left its files.

    The defaults mean a crash at an unknown time.
    """

    has_succeeded: bool = False
    #: The files whose writer died before closing them, each with the time it was first seen open.
    abandoned: dict[str, float] = {}
    #: Likewise for the files that were open at SIGTERM. A handler that exits closes a partial file.
    interrupted: dict[str, float] = {}
    #: Whether the command may have been writing a file that was never seen open.
    was_sudden: bool = True
    at: float | None = None


def upload_remaining(
    store: OutputStore,
    uploader: Uploader,
    outbox: Outbox,
    ending: ExitRecord,
    step_at: StepAt = lambda _: (None, False),
    versions: Sequence[tuple[str, float, Path]] = (),
) -> list[str]:
    """Upload every change, and return the names of the files that were left unfinished."""
    outbox.send(uploader, store.record_saved)
    workspace, entries = store.workspace, store.read()
    changed = store.changed(entries)
    tops = {"output", *(f"tree{top}" for top in (workspace.project, workspace.cwd))}
    interrupted = (
        {} if ending.has_succeeded else _interrupted_files(workspace.folder, changed, ending)
    )
    held = readiness.expand_to_checkpoints(interrupted, changed, tops)
    if held:  # delete nothing and move no link, since the new checkpoint is incomplete
        accepted = (k for k, e in changed.items() if e.kind in ("file", "folder") and k not in held)
        entries = store.manifest.entries | {key: entries[key] for key in accepted}
    unfinished = sorted(key for key in held if changed[key].kind == "file")
    store.commit(
        uploader,
        entries,
        step_at,
        versions=versions,
        unfinished=unfinished,
        has_succeeded=ending.has_succeeded,
    )
    return [naming.default_name(workspace, key) for key in unfinished]


def _interrupted_files(folder: Path, changed: PathEntries, ending: ExitRecord) -> dict[str, float]:
    """Return the files that may be incomplete, each with the time at which its write began."""
    files = {k: e for k, e in changed.items() if e.kind == "file"}
    ended = ending.at or max((entry.modified for entry in files.values()), default=time.time())
    interrupted = {}
    for key, entry in files.items():
        is_complete = None  # unknown
        with suppress(OSError):
            is_complete = readiness.is_complete(folder / key)
        was_fresh = ending.was_sudden and ended - entry.modified < readiness.SETTLING_SECONDS
        is_doubtful = is_complete is None and (key in ending.abandoned or was_fresh)
        is_partial = is_complete is False or is_doubtful or key in ending.interrupted
        if is_partial and not readiness.is_log(key):
            interrupted[key] = (ending.abandoned | ending.interrupted).get(key, entry.modified)
    return interrupted
