"""Record the metrics and settings of Lightning and the Hugging Face Trainer, with any logger.

Their loggers are recorded first, so a Trainer adds only what none of them has logged.
"""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

from ..patching import wrap
from . import recording
from .tapping import guarded, tap

_CONNECTOR = "trainer.connectors.logger_connector.logger_connector:_LoggerConnector"


def install_lightning(package: str) -> None:
    tap(f"{package}.{_CONNECTOR}.log_metrics", _log_lightning)
    tap(f"{package}.trainer.trainer:_log_hyperparams", _record_hyperparameters)


def install_fabric(module: str) -> None:
    tap(f"{module}:Fabric.log_dict", _log_fabric)


def install_hugging_face() -> None:
    tap("transformers.trainer:Trainer.log", _log_hugging_face)
    wrap("transformers.trainer:Trainer.train", _train)


def _log_lightning(connector: Any, metrics: Mapping[str, Any], step: Any = None) -> None:
    trainer, values = connector.trainer, _numbers(metrics)
    if values and step is None and (step := values.pop("step", None)) is None:
        values.setdefault("epoch", trainer.current_epoch)
        step = trainer.fit_loop.epoch_loop._batches_that_stepped
    _source(trainer).log(values, int(step or 0))


def _record_hyperparameters(trainer: Any) -> None:
    for holder in filter(None, (trainer.lightning_module, trainer.datamodule)):
        _source(trainer).configure({k: v for k, v in holder.hparams.items() if k[:1] != "_"})


def _log_fabric(fabric: Any, metrics: Mapping[str, Any], step: Any = None) -> None:
    source = _source(fabric)
    source.log(_numbers(metrics), source.next_step if step is None else int(step))


def _log_hugging_face(trainer: Any, *_: Any, **__: Any) -> None:
    """Use the names that the Trainer's integrations use. Only MLflow's leaves them unchanged."""
    values = _numbers(trainer.state.log_history[-1])
    step = int(values.pop("step"))
    if "mlflow" not in trainer.args.report_to:
        values = {_add_split_prefix(name): value for name, value in values.items()}
    _source(trainer).log(values, step)


def _train(real: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    guarded("transformers", lambda: _source(trainer).configure(trainer.args.to_dict()))
    return real(trainer, *args, **kwargs)


def _add_split_prefix(name: str) -> str:
    split, _, rest = name.partition("_")
    return f"{split}/{rest}" if split in ("eval", "test") and rest else f"train/{name}"


def _numbers(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value.detach().clone() if hasattr(value, "detach") else float(value)
        for name, value in metrics.items()
        if (value.numel() == 1 if hasattr(value, "detach") else hasattr(value, "__float__"))
    }


def _source(trainer: Any) -> recording.LoggerSource:
    """Return the Trainer's source. Its key is stored on it, as a later fold may reuse its `id`."""
    return recording.source("trainer", vars(trainer).setdefault("_trainprobe", uuid.uuid4().hex))
