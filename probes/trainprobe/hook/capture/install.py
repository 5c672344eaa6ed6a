"""Patch each logging library when the script imports it. Every process of a command runs this."""

import importlib
import sys
from typing import Any

from ..patching import on_import, wrap
from .wandb.missing import Finder

#: For each library's module, the function in this package that patches it, and its arguments.
_INSTALLERS = {
    "argparse": ("arguments:install_argparse",),
    "click.core": ("arguments:install_click", "click.core"),
    "typer._click.core": ("arguments:install_click", "typer._click.core"),
    "hydra.core.utils": ("arguments:install_hydra",),
    "wandb": ("wandb.real:install",),
    "torch.utils.tensorboard.writer": ("tensorboard:install", "torch.utils.tensorboard.writer"),
    "tensorboardX.writer": ("tensorboard:install", "tensorboardX.writer"),
    "mlflow.tracking.client": ("mlflow:install",),
    "lightning.pytorch": ("trainers:install_lightning", "lightning.pytorch"),
    "pytorch_lightning": ("trainers:install_lightning", "pytorch_lightning"),
    "lightning.fabric.fabric": ("trainers:install_fabric", "lightning.fabric.fabric"),
    "lightning_fabric.fabric": ("trainers:install_fabric", "lightning_fabric.fabric"),
    "transformers.trainer": ("trainers:install_hugging_face",),
}


def install() -> None:
    sys.meta_path.insert(0, Finder())
    for module, installer in _INSTALLERS.items():
        on_import(module, lambda _, installer=installer: _call(*installer))  # type: ignore[misc]
    wrap("trainprobe_client.sending.launched:JobSender.__init__", _on_track)


def _on_track(real: Any, /, *args: Any, **kwargs: Any) -> None:
    """Stop capturing when the script calls `track`, which then reports for the process."""
    _call("recording:stop_recording")
    real(*args, **kwargs)


def _call(name: str, *arguments: str) -> None:
    module, _, function = name.partition(":")
    getattr(importlib.import_module(f".{module}", __package__), function)(*arguments)
