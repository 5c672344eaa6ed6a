"""A run's folder on a worker's disk. It is deleted only once the server has all of its files."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from trainprobe.workspace.changes import remove
from trainprobe.workspace.workspace import Workspace
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials
from trainprobe_common.files import atomic_write
from trainprobe_worker.outputs.final_upload import ExitRecord, upload_remaining
from trainprobe_worker.outputs.store import OutputStore

log = logging.getLogger(__name__)


class PendingUpload(BaseModel):
    """A record that stays on disk from a command's start until all of its files are stored."""

    url: str
    attempt: int
    token: str
    project: Path
    cwd: Path
    owner: int | None
    ending: ExitRecord = ExitRecord()


class JobFolder:
    """One run's folder. Its path is the same in each attempt, since checkpoints may record it."""

    def __init__(self, home: Path, run_id: str) -> None:
        self.run_id, self.path = run_id, home.resolve() / "jobs" / run_id
        self.workspace_folder = self.path / "workspace"
        self.outbox = Outbox(self.workspace_folder / "outbox")
        self._record = self.path / "unstored.json"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path.with_suffix(".lock"), thread_local=False)

    @classmethod
    def abandoned(cls, home: Path) -> Iterator[Self]:
        """Yield the folders that no slot is using. Each is locked until the next is requested."""
        for lock in sorted(home.glob("jobs/*.lock")):
            folder = cls(home, lock.stem)
            try:
                folder._lock.acquire(blocking=False)
            except Timeout:
                continue
            with closing(folder):
                yield folder

    def lock(self) -> None:
        self._lock.acquire()

    def close(self) -> None:
        if not self.pending:
            remove(self.path)
            Path(self._lock.lock_file).unlink(missing_ok=True)
        self._lock.release()

    @property
    def pending(self) -> PendingUpload | None:
        exists = self._record.exists()
        return PendingUpload.model_validate_json(self._record.read_bytes()) if exists else None

    def mark_pending(self, record: PendingUpload) -> None:
        with atomic_write(self._record, 0o600) as draft:
            draft.write_text(record.model_dump_json())

    def mark_stored(self) -> None:
        self._record.unlink()

    def store(self, reader: Transport, token: str) -> None:
        """Upload what an attempt left here.

        Raises `ClientError` if the server does not accept it.
        """
        record = self.pending
        assert record
        with closing(Transport(Credentials(reader.url, token), retries=0)) as writer:
            uploader = Uploader(writer, self.run_id, owner=record.owner)
            uploader.check_access()
            workspace = Workspace(self.workspace_folder, record.project, record.cwd)
            upload_remaining(
                OutputStore(workspace, reader, self.run_id), uploader, self.outbox, record.ending
            )
        self.mark_stored()

    def set_aside(self, reason: object) -> None:
        """Move files that the server will never accept to `unsent`, for a person to deal with."""
        destination = self.path.parent.with_name("unsent") / f"{self.run_id}-{time.time_ns()}"
        destination.parent.mkdir(exist_ok=True)
        self.workspace_folder.rename(destination)
        self.mark_stored()
        log.warning(
            "Some files of run %s were never stored, and are in %s. %s",
            self.run_id,
            destination,
            reason,
        )
