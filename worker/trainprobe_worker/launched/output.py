"""Keeping the server's copy of a job's output folder up to date."""

import math
import re
import time
from pathlib import Path, PurePosixPath

from trainprobe_client.files.uploading import Signature, Uploader, files_in
from trainprobe_common import limits
from trainprobe_common.errors import ClientError
from trainprobe_common.stored_files import FileChanges, NewFile, check_name

# A file that changed this recently may be half written.
_SETTLING_SECONDS = 1
# These are only added to, so any beginning of one is worth having.
_LOG = re.compile(r"\.(log|txt|out|err|csv|tsv|jsonl)$|tfevents", re.IGNORECASE)


NOW = math.inf


class OutputFolder:
    """The folder holds what the server has when this is made."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._stored = folder, files_in(folder)
        #: Names that no file on the server may have.
        self.misnamed: set[str] = set()

    def store(
        self, uploader: Uploader, step: tuple[float | None, bool], busy_at: float | None
    ) -> bool:
        """Send what has changed, as one change. Gives whether that was all.

        What was being written at `busy_at`, a time or `NOW`, is left as it was stored, and so is
        the rest of its subfolder, which may be one checkpoint. Nothing is then deleted.
        """
        found = {name: each for name, each in files_in(self._folder).items() if self._fits(name)}
        if len(found) > limits.FILES_PER_RUN:
            raise ClientError(f"A run may keep {limits.FILES_PER_RUN:,} files. Pack small ones.")
        at = time.time() if busy_at == NOW else busy_at
        changed = {name: each for name, each in found.items() if each != self._stored.get(name)}
        busy = {_unit(name) for name, each in changed.items() if _is_busy(name, each, at)}
        sent = {}
        for name in changed:
            if _unit(name) not in busy:
                is_log = bool(_LOG.search(name))
                result = uploader.send(self._folder / name, may_grow=is_log)
                if result and (is_log or result[1] == found[name]):
                    sent[name] = result
                else:
                    busy.add(_unit(name))
        sent = {name: result for name, result in sent.items() if _unit(name) not in busy}
        added = [
            NewFile(path=n, pieces=p, step=step[0], relative=step[1]) for n, (p, _) in sent.items()
        ]
        removed = [] if busy else sorted(self._stored.keys() - found.keys())
        if added or removed:
            uploader.commit(FileChanges(add=added, remove=removed))
        self._stored |= {name: signature for name, (_, signature) in sent.items()}
        for name in removed:
            del self._stored[name]
        return not busy

    def _fits(self, name: str) -> bool:
        try:
            return bool(check_name(name))
        except ValueError:
            self.misnamed.add(name)
            return False


def _unit(name: str) -> str:
    """What is stored together: a subfolder's files. A log, or a file at the top, stands alone."""
    return str(PurePosixPath(name).parent) if "/" in name and not _LOG.search(name) else name


def _is_busy(name: str, file: Signature, at: float | None) -> bool:
    return at is not None and 0 <= at - file.modified < _SETTLING_SECONDS and not _LOG.search(name)
