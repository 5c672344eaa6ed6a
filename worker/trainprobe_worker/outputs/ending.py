"""The last storing of a workspace, once its command has ended."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from trainprobe.workspace.changes import Entries
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_worker.outputs import naming, readiness
from trainprobe_worker.outputs.store import OutputStore, StepAt


class Ending(BaseModel):
    """What is known of how a command left its files. By default, it died at an unknown time."""

    has_succeeded: bool = False
    #: When each file was begun that its writer was not seen to close.
    abandoned: dict[str, float] = {}
    #: Likewise for files that were open at SIGTERM. A handler that exits leaves a tidy half.
    interrupted: dict[str, float] = {}
    #: Whether it may have been writing a file that was never seen open.
    was_sudden: bool = True
    at: float | None = None


def store_the_rest(
    store: OutputStore,
    uploader: Uploader,
    outbox: Outbox,
    ending: Ending,
    step_at: StepAt = lambda _: (None, False),
    versions: Sequence[tuple[str, float, Path]] = (),
) -> list[str]:
    """Gives the names of the files that were unfinished."""
    outbox.send(uploader, store.note_saved)
    workspace, entries = store.workspace, store.read()
    changed = store.changed(entries)
    tops = {"output", *(f"tree{top}" for top in (workspace.project, workspace.cwd))}
    cut = {} if ending.has_succeeded else _cut_off(workspace.folder, changed, ending)
    held = readiness.with_their_checkpoints(cut, changed, tops)
    if held:  # nothing is deleted, and no link is moved, for a checkpoint that is not there
        taken = (k for k, e in changed.items() if e.kind in ("file", "folder") and k not in held)
        entries = store.manifest.entries | {key: entries[key] for key in taken}
    unfinished = sorted(key for key in held if changed[key].kind == "file")
    store.commit(
        uploader,
        entries,
        step_at,
        versions=versions,
        unfinished=unfinished,
        has_succeeded=ending.has_succeeded,
    )
    return [naming.plain_name(workspace, key) for key in unfinished]


def _cut_off(folder: Path, changed: Entries, ending: Ending) -> dict[str, float]:
    files = {k: e for k, e in changed.items() if e.kind == "file"}
    ended = ending.at or max((entry.modified for entry in files.values()), default=time.time())
    cut = {}
    for key, entry in files.items():
        is_whole = None
        with suppress(OSError):
            is_whole = readiness.is_whole(folder / key)
        was_fresh = ending.was_sudden and ended - entry.modified < readiness.SETTLING_SECONDS
        is_doubtful = is_whole is None and (key in ending.abandoned or was_fresh)
        if not readiness.is_log(key) and (
            is_whole is False or is_doubtful or key in ending.interrupted
        ):
            cut[key] = (ending.abandoned | ending.interrupted).get(key, entry.modified)
    return cut
