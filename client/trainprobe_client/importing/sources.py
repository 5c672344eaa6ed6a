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
from trainprobe_common.mlflow import runs_in_experiment

_MLFLOW_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # Or it warns that it upgrades the database in place, which is only a copy.
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # By default it takes minutes to say that an address is wrong.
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
    kind = _kind_of(path)
    job.notes += (others := _other_sources(path, kind))
    if kind == "mlflow":
        return _import_mlflow(job, path.as_uri(), path, experiments)
    if experiments:
        raise OptionError(f"--experiment is for MLflow, and {source} is not its store.")
    if kind == "wandb":
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        with _needing("wandb"):
            from trainprobe_client.importing.wandb import import_logs
        return import_logs(job, path)
    if job.with_files:
        cause = f"--files is for MLflow and W&B, and {source} is taken for TensorBoard's."
        raise OptionError(" ".join([cause, *others]))
    with _needing("tensorboard"):
        from trainprobe_client.importing.tensorboard import import_folder
    return import_folder(job, path)


def _kind_of(folder: Path) -> str:
    """Where a project has logged to two trackers, a folder above both stands for TensorBoard."""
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
    return "tensorboard"  # it follows links, and says so if it finds nothing


def _other_sources(folder: Path, kind: str) -> list[str]:
    """A script that logs to two trackers would come twice, so only one is taken."""
    others = {"mlflow.db": "MLflow", "mlruns": "MLflow"}
    others |= {} if kind == "wandb" else {"wandb": "W&B"}
    return [
        f"{folder / name} was not read. For {tracker}'s runs, import it by itself."
        for name, tracker in others.items()
        if kind != "mlflow" and (folder / name).exists()
    ]


def _import_mlflow(job: Import, uri: str, source: Path | str, experiments: list[str]) -> None:
    os.environ.update(_MLFLOW_SETTINGS | dict(os.environ))
    with _needing("mlflow"):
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
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise OptionError(
            f'This import needs the `{extra}` extra ({error}): pip install ".[{extra}]" in the '
            "checkout."
        ) from None
