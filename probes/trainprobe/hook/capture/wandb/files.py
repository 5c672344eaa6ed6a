"""The files that a script gives to wandb."""

import contextlib
import glob
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from .unsupported import complain, unsupported

Save = Callable[[Path, str], None]
PathName = str | os.PathLike[str]
_WANDBS_OWN = {"config.yaml", "output.log", "requirements.txt", "conda-environment.yaml"}
_WANDBS_OWN |= {"wandb-metadata.json", "wandb-summary.json"}


def name_for(path: Path, elsewhere: str) -> str:
    """Its path from the working folder, under which a launched run keeps it in any case."""
    path, here = path.resolve(), Path.cwd().resolve()
    is_below = path != here and path.is_relative_to(here)
    return path.relative_to(here).as_posix() if is_below else elsewhere


def _is_the_scripts(name: str) -> bool:
    """In a run's folder, wandb has files of its own, and links to those that were saved."""
    path = Path(name)
    is_wandbs = path.match("*run-*/files/*") and (path.is_symlink() or path.name in _WANDBS_OWN)
    return path.is_file() and not is_wandbs


class SavedPatterns:
    """What matches is saved at once, and again at the end if it is new or has changed."""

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
        for name in filter(_is_the_scripts, found):
            status, path = os.stat(name), Path(name)
            if self._states.get(name) != (state := (status.st_size, status.st_mtime_ns)):
                self._states[name] = state
                self._save(path, name_for(path, f"{path.parent.name}/{path.name}".lstrip("/")))
        return found


class Artifact:
    """Its files become files of the run when they are added, since they may then be deleted."""

    def __init__(self, save: Save, name: str, type: str = "", **more: Any) -> None:
        self.name, self.type, self._save = name, type, save
        self.metadata, self.description = more.get("metadata") or {}, more.get("description")

    def add_file(self, local_path: PathName, name: str | None = None, **_: Any) -> None:
        path = Path(local_path)
        self._save(path, name_for(path, f"artifacts/{self.name}/{name or path.name}"))

    def add_dir(self, local_path: PathName, name: str | None = None, **_: Any) -> None:
        path = Path(local_path)
        self._save(path, name_for(path, f"artifacts/{self.name}/{name or ''}".rstrip("/")))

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
        complain("an artifact keeps only files. Give tables and images to `log`")

    def __getattr__(self, name: str) -> Any:
        return unsupported("wandb.Artifact", name)
