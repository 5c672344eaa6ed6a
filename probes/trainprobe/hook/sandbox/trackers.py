"""Switches off experiment trackers, and pushes to the Hugging Face Hub."""

import sys
from functools import cache, partial
from types import ModuleType
from typing import Any

from ..capture.wandb.missing import Finder
from ..patching import on_import, wrap, wrap_attribute

VARIABLES = {
    "WANDB_MODE": "disabled",
    "TRAINPROBE_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
}
_PUSHES = (
    *("create_repo", "create_branch", "create_tag", "create_commit", "delete_repo"),
    *("upload_file", "upload_folder", "upload_large_folder"),
)
_SILENCED = (
    *(f"huggingface_hub.hf_api:{owner}{name}" for name in _PUSHES for owner in ("", "HfApi.")),
    *(f"transformers.trainer:Trainer.{name}" for name in ("init_hf_repo", "_push_from_checkpoint")),
    "transformers.utils.hub:PushToHubMixin.push_to_hub",
    "torch.utils.tensorboard.writer:EventFileWriter",
    "tensorboardX.writer:EventFileWriter",
    "trainprobe_client:track",
    "wandb:login",
)
_MLFLOW_WRITES = (
    *("log_", "set_", "start_", "end_", "create_", "update_", "delete_", "register_"),
    *("autolog", "active_run"),
)
_LOGGERS = "trainer.connectors.logger_connector.logger_connector:_LoggerConnector.configure_logger"


def install() -> None:
    sys.meta_path.insert(0, Finder())
    for name in _SILENCED:
        wrap(name, _do_nothing)
    wrap("wandb:init", lambda init, *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"}))
    for name in ("mlflow", "mlflow.pytorch", "mlflow.tracking.client"):
        on_import(name, _silence_mlflow)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        wrap(f"{package}.{_LOGGERS}", partial(_no_logger, package))


def _do_nothing(*_: Any, **__: Any) -> Any:
    return _sink()


@cache
def _sink() -> Any:
    from unittest.mock import MagicMock  # slow to import

    class Sink(MagicMock):
        """Accepts any use. Unlike a mock, it keeps no record of calls."""

        def __call__(self, *_: Any, **__: Any) -> Any:
            return self.return_value

        def __format__(self, _: str) -> str:
            return "none"

    return Sink()


def _silence_mlflow(module: ModuleType) -> None:
    for owner in (module, vars(module).get("MlflowClient", module)):
        for name, value in list(vars(owner).items()):
            if name.startswith(_MLFLOW_WRITES) and callable(value):
                wrap_attribute(owner, name, _do_nothing)


def _no_logger(package: str, configure: Any, connector: Any, logger: Any) -> None:
    dummy = sys.modules[f"{package}.loggers.logger"].DummyLogger
    silent = type("Silent", (dummy,), {"save_dir": "."})
    configure(connector, logger and silent())
