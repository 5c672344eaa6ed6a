"""One form for an MLflow run from any kind of store, and a way to find its artifacts."""

import re
import tempfile
import time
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
    #: Lists the model's files, with the given prefix on their names.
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
    #: For each metric, a number that changes when it gains points.
    metrics: dict[str, float]
    history: Callable[[str], Iterable[Point]]
    files: Callable[[], Iterable[SourceFile]]
    models: Callable[[], list[LoggedModel]]
    datasets: int


@dataclass(frozen=True)
class ArtifactFinder:
    """Finds artifacts from the URI that MLflow recorded, even if the store has moved since."""

    tracking_uri: str
    #: The folder that contains the store, or `None` for a server.
    store_parent: Path | None
    on_missing: Callable[[], None]

    def list_files(
        self, uri: str, prefix: str = "", *, ended_ms: int | None = None
    ) -> Iterator[SourceFile]:
        """List the files. A server gives no times, so there a file is as new as its run's end."""
        is_local = uri.startswith("file:") or not re.match(r"[\w+-]{2,}:", uri)
        if folder := self._find_moved(uri):
            yield from local_files(folder, prefix)
        elif is_local or (self.store_parent and uri.startswith("mlflow-artifacts:")):
            # A path that a server recorded is not a path on this machine.
            folder = Path(unquote(uri.removeprefix("file:")))
            if self.store_parent and is_local and folder.is_dir():
                yield from local_files(folder, prefix)
            else:
                self.on_missing()
        else:
            repository = get_artifact_repository(uri, tracking_uri=self.tracking_uri)
            modified = ended_ms / 1000 if ended_ms else time.time()
            for file in _remote_files(repository, None, prefix):
                yield file._replace(modified=modified)

    def _find_moved(self, uri: str) -> Path | None:
        """Find the folder beside the store that matches the longest suffix of the URI.

        A suffix has at least two parts, so that it includes the id of the run or model.
        """
        if not self.store_parent:
            return None
        parts = [part for part in re.split(r"[/\\]", unquote(uri)) if part not in ("", ".", "..")]
        roots = [self.store_parent / root for root in ("", "mlartifacts", "mlruns")]
        candidates = (root.joinpath(*parts[at:]) for at in range(len(parts) - 1) for root in roots)
        return next(filter(Path.is_dir, candidates), None)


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
