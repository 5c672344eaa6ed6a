"""Telling what a source is, and loading the library that reads it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from trainprobe import OptionError
from trainprobe_client.importing.sending import Import

_MLFLOW_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # By default it takes four minutes to say that an address is wrong.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}


def import_runs(job: Import, source: str, experiments: list[str], *, with_files: bool) -> None:
    if uri := mlflow_uri(source):
        os.environ.update(_MLFLOW_SETTINGS | dict(os.environ))
        with _needing("mlflow"):
            from trainprobe_client.importing.mlflow import import_store
        return import_store(job, uri, experiments, with_files=with_files)
    if experiments or with_files:
        raise OptionError(
            f"--experiment and --files are for MLflow, and {source} is no store of its."
        )
    with _needing("tensorboard"):
        from trainprobe_client.importing.tensorboard import import_folder
    return import_folder(job, Path(source).expanduser())


def mlflow_uri(source: str) -> str | None:
    """`None` for any other folder. MLflow would make a store wherever it found none."""
    if "://" in source and not source.startswith(("sqlite:///", "file://")):
        return source
    path = Path(source.removeprefix("sqlite:///").removeprefix("file://")).expanduser().resolve()
    if path.is_dir():
        return path.as_uri() if any(map(_is_experiment, path.glob("*/meta.yaml"))) else None
    if not path.exists():
        raise OptionError(f"There is no {path}. Name a folder, an mlflow.db or MLflow's URL.")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            database.execute("SELECT run_uuid FROM latest_metrics LIMIT 0")
    except sqlite3.Error:
        raise OptionError(
            f"{path} is no database of MLflow's. For an event file, name its folder."
        ) from None
    return f"sqlite:///{path}"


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
