"""Copies of saved files that wait to be sent, so that training may overwrite the originals."""

import contextlib
import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from trainprobe import OptionError
from trainprobe_client.files.uploading import Uploader, files_in
from trainprobe_common import limits
from trainprobe_common.schemas import checked
from trainprobe_common.stored_files import FileChanges, NewFile, image_type

_ABOUT, _CONTENT = "about.json", "content"


class Outbox:
    """Each entry is a folder, named by its time, that appears whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def entries(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*"))

    def put(self, source: Path, name: str, step: float | None, *, relative: bool) -> None:
        """A file or a folder. It takes the place of an unsent copy, unless it is an image."""
        if not source.exists():
            raise OptionError(f"There is no {source} to save. Write it first.")
        parts = (
            {f"/{part}": source / part for part in files_in(source)}
            if source.is_dir()
            else {"": source}
        )
        if len(parts) > limits.FILES_PER_RUN:
            raise OptionError(
                f"A run may keep {limits.FILES_PER_RUN:,} files. Pack {source} first."
            )
        about: dict[str, object] = {"pieces": [], "step": step, "relative": relative}
        files = [checked(NewFile, about | {"path": name + part}) for part in parts]
        key = hashlib.sha256(name.encode()).hexdigest()[:16]
        draft = self.folder / f".{time.time_ns()}-{key}"
        (draft / _CONTENT).mkdir(parents=True)
        try:
            for number, file in enumerate(parts.values()):
                shutil.copyfile(file, draft / _CONTENT / str(number))
            (draft / _ABOUT).write_text(FileChanges(add=files).model_dump_json(), "utf-8")
            outdated = [] if image_type(name) else list(self.folder.glob(f"[0-9]*-{key}"))
            draft.rename(draft.with_name(draft.name[1:]))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for entry in outdated:
            _remove(entry)

    def send(
        self, uploader: Uploader, on_sent: Callable[[list[str]], None] = lambda _: None
    ) -> None:
        """In order, unless another process is at it. On an error, the rest stays."""
        if not self.entries:
            return
        from filelock import FileLock, Timeout

        with contextlib.suppress(Timeout), FileLock(self.folder / ".lock", timeout=0):
            for entry in self.entries:
                with contextlib.suppress(FileNotFoundError):  # a newer copy has taken its place
                    on_sent(_send(entry, uploader))
                _remove(entry)


def _send(entry: Path, uploader: Uploader) -> list[str]:
    changes = FileChanges.model_validate_json((entry / _ABOUT).read_bytes())
    for number, file in enumerate(changes.add):
        file.pieces = uploader.send(entry / _CONTENT / str(number))
    uploader.commit(changes)
    return [file.path for file in changes.add]


def _remove(entry: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(entry.rename(entry.with_name(f".{entry.name}")))
