"""Save the files that a script passes to `wandb.save` or adds to an artifact."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ..outbox import saved_name
from .unsupported import unsupported, warn_once

Save = Callable[[Path, str], None]
PathName = str | os.PathLike[str]
_WANDB_FILES = {"config.yaml", "output.log", "requirements.txt", "conda-environment.yaml"}
_WANDB_FILES |= {"wandb-metadata.json", "wandb-summary.json"}


def _is_user_file(name: str) -> bool:
    """Return whether this is the script's file, not a file or link that wandb keeps for itself."""
    path = Path(name)
    belongs_to_wandb = path.match("*run-*/files/*") and (
        path.is_symlink() or path.name in _WANDB_FILES
    )
    return path.is_file() and not belongs_to_wandb


class SavedPatterns:
    """Saves the files that match a glob now, and again at the end if they are new or changed."""

    def __init__(self, save: Save) -> None:
        self._save = save
        self._patterns: set[str] = set()
        self._states: dict[str, tuple[int, int]] = {}

    def add(self, pattern: PathName) -> list[str]:
        self._patterns.add(pattern := os.path.abspath(pattern))
        return self._save_changed(pattern)

    def save_again(self) -> None:
        for pattern in self._patterns:
            self._save_changed(pattern)

    def _save_changed(self, pattern: str) -> list[str]:
        found = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
        for name in filter(_is_user_file, found):
            status, path = os.stat(name), Path(name)
            if self._states.get(name) != (state := (status.st_size, status.st_mtime_ns)):
                self._states[name] = state
                self._save(path, saved_name(path, f"{path.parent.name}/{path.name}".lstrip("/")))
        return found


class Artifact:
    """Saves each file with the run as soon as it is added, since the script may then delete it."""

    def __init__(self, save: Save, name: str, type: str = "", **more: Any) -> None:
        self.name, self.type, self._save = name, type, save
        self.metadata, self.description = more.get("metadata") or {}, more.get("description")

    def add_file(self, local_path: PathName, name: str | None = None, **_: Any) -> None:
        path = Path(local_path)
        self._save(path, saved_name(path, f"artifacts/{self.name}/{name or path.name}"))

    def add_dir(self, local_path: PathName, name: str | None = None, **_: Any) -> None:
        path = Path(local_path)
        self._save(path, saved_name(path, f"artifacts/{self.name}/{name or ''}".rstrip("/")))

    @contextlib.contextmanager
    def new_file(
        self, name: str, mode: str = "x", encoding: str | None = None
    ) -> Iterator[IO[Any]]:
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "file")).open(mode, encoding=encoding) as file:
                yield file
            self.add_file(path, name)

    def wait(self, *_: object, **__: object) -> "Artifact":
        return self

    save = wait

    def __setitem__(self, name: str, value: object) -> None:
        warn_once("an artifact keeps only files. Give tables and images to `log`")

    def __getattr__(self, name: str) -> Any:
        return unsupported("wandb.Artifact", name)
