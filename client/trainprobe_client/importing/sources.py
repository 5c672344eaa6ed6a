"""Detect the kind of a source, and load the importer that reads it."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from trainprobe import OptionError
from trainprobe.redaction import redact_text
from trainprobe_client.importing.sending import Import
from trainprobe_common.mlflow import runs_in_experiment

_MLFLOW_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # Otherwise MLflow warns that it is upgrading the database, which is only a copy.
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # With the default, MLflow takes minutes to report a wrong address.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}


def import_runs(job: Import, source: str, experiments: list[str]) -> None:
    if source.startswith(("http://", "https://")):
        return _import_mlflow(job, source, source, experiments)
    if not (path := _as_path(source)).is_dir():
        # MLflow upgrades an older database when it opens it, so it is given a copy.
        with tempfile.TemporaryDirectory() as folder:
            _copy_database(path, copy := Path(folder, "mlflow.db"))
            return _import_mlflow(job, f"sqlite:///{copy}", path, experiments)
    kind = _detect_tracker(path)
    job.notes += (others := _skipped_source_notes(path, kind))
    if kind == "mlflow":
        return _import_mlflow(job, path.as_uri(), path, experiments)
    if experiments:
        raise OptionError(f"--experiment is for MLflow, and {source} is not its store.")
    if kind == "wandb":
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        with _requiring_extra("wandb"):
            from trainprobe_client.importing.wandb import import_logs
        return import_logs(job, path)
    if job.with_files:
        cause = f"--files is for MLflow and W&B, and {source} is taken for TensorBoard's."
        raise OptionError(" ".join([cause, *others]))
    with _requiring_extra("tensorboard"):
        from trainprobe_client.importing.tensorboard import import_folder
    return import_folder(job, path)


def _detect_tracker(folder: Path) -> str:
    """Detect which tracker wrote a folder. In a project that has several, TensorBoard wins."""
    experiments = [folder, *folder.glob("[!.]*")]
    if any(any(runs_in_experiment(each)) for each in experiments):
        return "mlflow"
    if any(folder.glob("run-*.wandb")) or any(folder.glob("*/run-*.wandb")):
        return "wandb"
    if any(folder.rglob("*tfevents*")):
        return "tensorboard"
    if any(folder.rglob("run-*.wandb")):
        return "wandb"
    stores = (folder / "mlflow.db", folder / "mlruns", folder.parent / "mlflow.db")
    store = next(filter(Path.exists, stores), None)
    if store and (store.parent == folder or folder.name in ("mlruns", "mlartifacts")):
        raise OptionError(f"{folder} holds no runs itself. For MLflow's, name {store}.")
    return "tensorboard"  # that importer follows links, and reports if it finds nothing


def _skipped_source_notes(folder: Path, kind: str) -> list[str]:
    """Return a note for each other tracker's logs, which are skipped to avoid duplicate runs."""
    others = {"mlflow.db": "MLflow", "mlruns": "MLflow"}
    others |= {} if kind == "wandb" else {"wandb": "W&B"}
    return [
        f"{folder / name} was not read. For {tracker}'s runs, import it by itself."
        for name, tracker in others.items()
        if kind != "mlflow" and (folder / name).exists()
    ]


def _import_mlflow(job: Import, uri: str, source: Path | str, experiments: list[str]) -> None:
    os.environ.update(_MLFLOW_SETTINGS | dict(os.environ))
    with _requiring_extra("mlflow"):
        from trainprobe_client.importing.mlflow import import_store
    import_store(job, uri, source, experiments)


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


@contextmanager
def _requiring_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise OptionError(
            f'This import needs the `{extra}` extra ({error}): pip install ".[{extra}]" in the '
            "checkout."
        ) from None
