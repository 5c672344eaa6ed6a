"""An MLflow run, wherever it is read from, and where its files lie now."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from trainprobe_client.importing.sending import SourceFile, local_files

#: A step, a time in milliseconds, and a value.
Point = tuple[int, int, float]


class LoggedModel(NamedTuple):
    id: str
    name: str
    #: In milliseconds.
    created: int
    #: Takes a prefix for their names.
    files: Callable[[str], Iterable[SourceFile]]


@dataclass(kw_only=True)
class MlflowRun:
    id: str
    name: str
    status: str
    #: In milliseconds.
    start_time: int | None
    end_time: int | None
    params: dict[str, str]
    tags: dict[str, str]
    #: For each metric, something that changes when it does.
    metrics: dict[str, float]
    history: Callable[[str], Iterable[Point]]
    files: Callable[[], Iterable[SourceFile]]
    models: Callable[[], list[LoggedModel]]
    datasets: int


@dataclass(frozen=True)
class Artifacts:
    """Finds files by the address that MLflow recorded, which is out of date once a store moves."""

    tracking_uri: str
    #: The folder that holds the store, if that is no server.
    beside: Path | None
    on_missing: Callable[[], None]

    def at(self, uri: str, prefix: str = "") -> Iterator[SourceFile]:
        is_local = uri.startswith("file:") or not re.match(r"[\w+-]{2,}:", uri)
        if folder := self._moved(uri):
            yield from local_files(folder, prefix)
        elif is_local or (self.beside and uri.startswith("mlflow-artifacts:")):
            # A server's path is not this machine's.
            folder = Path(unquote(uri.removeprefix("file:")))
            if self.beside and is_local and folder.is_dir():
                yield from local_files(folder, prefix)
            else:
                self.on_missing()
        else:
            repository = get_artifact_repository(uri, tracking_uri=self.tracking_uri)
            yield from _remote_files(repository, None, prefix)

    def _moved(self, uri: str) -> Path | None:
        """By the longest end of the address that is beside the store, and has the owner's id."""
        parts = [part for part in re.split(r"[/\\]", unquote(uri)) if part not in ("", ".", "..")]
        tops = [self.beside / top for top in ("", "mlartifacts", "mlruns")] if self.beside else []
        ends = (top.joinpath(*parts[at:]) for at in range(len(parts) - 1) for top in tops)
        return next(filter(Path.is_dir, ends), None)


def _remote_files(repository: Any, folder: str | None, prefix: str) -> Iterator[SourceFile]:
    for entry in repository.list_artifacts(folder):
        if entry.is_dir:
            yield from _remote_files(repository, entry.path, prefix)
        else:
            fetch = partial(_downloaded, repository, entry.path)
            yield SourceFile(prefix + entry.path, entry.file_size, fetch)


@contextmanager
def _downloaded(repository: Any, path: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(repository.download_artifacts(path, folder))
