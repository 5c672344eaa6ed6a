"""The outbox holds copies of saved files until they are sent, so the originals may change."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from trainprobe import OptionError
from trainprobe.hook.capture.media_log import FOLDER
from trainprobe.hook.capture.outbox import ABOUT, CONTENT, add_saved, remove_entry
from trainprobe_client.files.uploading import Uploader, files_in
from trainprobe_common import limits
from trainprobe_common.schemas import checked
from trainprobe_common.stored_files import FileChanges, NewFile

_LOGGED_PER_COMMIT = 10


class Outbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def entries(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*"))

    def put(self, source: Path, name: str, step: float | None, *, relative: bool) -> None:
        """Copy in a file or a folder. Unless it is an image, it replaces an unsent copy."""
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
        fields: dict[str, object] = {"pieces": [], "step": step}
        files = {checked(NewFile, fields | {"path": name + k}).path: v for k, v in parts.items()}
        add_saved(self.folder, name, files, None if step is None else float(step), relative)

    def send(
        self, uploader: Uploader, on_sent: Callable[[list[str]], None] = lambda _: None
    ) -> None:
        """Upload the entries in order, unless another process is doing so. Unsent ones stay."""
        if not self.entries:
            return
        from filelock import FileLock, Timeout

        with contextlib.suppress(Timeout), FileLock(self.folder / ".lock", timeout=0):
            for entries in _group_by_commit(self.entries):
                with contextlib.suppress(FileNotFoundError):  # a newer copy has replaced it
                    on_sent(_upload(entries, uploader))
                for entry in entries:
                    remove_entry(entry)


def _group_by_commit(entries: list[Path]) -> Iterator[list[Path]]:
    """Group the entries by request. Logged media can come ten times a second, so they share one."""
    for is_logged, group in itertools.groupby(entries, lambda entry: entry.name.endswith(FOLDER)):
        alike, size = list(group), _LOGGED_PER_COMMIT if is_logged else 1
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _upload(entries: list[Path], uploader: Uploader) -> list[str]:
    """Upload and commit the entries. Return the paths of the saved files, without logged media."""
    added = []
    for entry in entries:
        files = FileChanges.model_validate_json((entry / ABOUT).read_bytes()).add
        for number, file in enumerate(files):
            file.pieces = uploader.send(entry / CONTENT / str(number), is_new=bool(file.key))
        added += files
    uploader.commit(FileChanges(add=added))
    return [file.path for file in added if not file.key]
