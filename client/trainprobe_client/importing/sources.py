"""Telling what a source is, and loading the library that reads it."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from trainprobe import OptionError
from trainprobe.redaction import redact_text
from trainprobe_client.importing.sending import Import

_MLFLOW_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # By default it takes minutes to say that an address is wrong.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}


def import_runs(job: Import, source: str, experiments: list[str], *, with_files: bool) -> None:
    with _mlflow_uri(source) as uri:
        if uri:
            os.environ.update(_MLFLOW_SETTINGS | dict(os.environ))
            with _needing("mlflow"):
                from trainprobe_client.importing.mlflow import import_store
            shown = redact_text(source) if "://" in source else str(_as_path(source))
            return import_store(job, uri, shown, experiments, with_files=with_files)
    if experiments or with_files:
        raise OptionError(
            f"--experiment and --files are for MLflow, and {source} is not its store."
        )
    with _needing("tensorboard"):
        from trainprobe_client.importing.tensorboard import import_folder
    return import_folder(job, _as_path(source))


@contextmanager
def _mlflow_uri(source: str) -> Iterator[str | None]:
    """`None` for any other folder.

    MLflow makes a store where it finds none, and upgrades an older database when it opens it. So
    it is only ever given a copy of one.
    """
    if source.startswith(("http://", "https://")):
        yield source
    elif (path := _as_path(source)).is_dir():
        yield path.as_uri() if any(map(_is_experiment, path.glob("*/meta.yaml"))) else None
    else:
        with tempfile.TemporaryDirectory() as folder:
            _copy_database(path, copy := Path(folder, "mlflow.db"))
            yield f"sqlite:///{copy}"


def _as_path(source: str) -> Path:
    local = source.removeprefix("sqlite:///").removeprefix("file://")
    if "://" in local:
        raise OptionError(
            f"{redact_text(source)} cannot be read directly. Copy event files to a folder, or "
            "give the URL of the MLflow server that uses this database."
        )
    if not (path := Path(local).expanduser().resolve()).exists():
        raise OptionError(f"There is no {path}. Name a folder, an mlflow.db or MLflow's URL.")
    return path


def _copy_database(path: Path, copy: Path) -> None:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            database.execute("SELECT run_uuid FROM latest_metrics LIMIT 0")
            with closing(sqlite3.connect(copy)) as target:
                database.backup(target)
    except sqlite3.Error as error:
        raise OptionError(
            f"{path} cannot be read as MLflow's database: {error}. "
            "For an event file, name its folder."
        ) from None


def _is_experiment(description: Path) -> bool:
    text = description.read_bytes()
    return b"artifact_location:" in text and b"experiment_id:" in text


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise OptionError(
            f'This import needs the `{extra}` extra ({error}): pip install ".[{extra}]" in the '
            "checkout."
        ) from None
