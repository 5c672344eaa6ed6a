"""Building the keys of a workload from a LightningModule's hooks."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from torch.optim import Optimizer

from trainprobe.errors import WorkloadError
from trainprobe.workloads.defaults import ASSUMED_STEPS
from trainprobe.workloads.lightning.loaders import combine_loaders
from trainprobe.workloads.lightning.step import TrainingStep
from trainprobe.workloads.lightning.trainer_stand_in import TrainerStandIn, overrides


def describe(module: Any, train: Any, val: Any, keys: dict[str, Any]) -> dict[str, Any]:
    if not getattr(module, "automatic_optimization", True) and "update" not in keys:
        raise WorkloadError(
            "This LightningModule optimizes manually, which needs a running Trainer. Pass "
            "`update=`, a function (model, batch) -> loss that does the same steps."
        )
    datamodule = keys.pop("datamodule", None) or (train if hasattr(train, "setup") else None)
    steps = keys.get("steps") or ASSUMED_STEPS

    def trainer_for(steps: int, train: Any) -> TrainerStandIn:
        return TrainerStandIn(module, datamodule, steps, train, keys.get("accumulation") or 1)

    with trainer_for(steps, None).attached():
        for holder in filter(None, (datamodule, module)):
            holder.prepare_data()
            holder.setup("fit")
        if overrides(module, "configure_model"):
            module.configure_model()
        if train is None or train is datamodule:
            train = _loader(datamodule, module, "train_dataloader")
            val = _loader(datamodule, module, "val_dataloader") if val is None else val
    train, val = combine_loaders(train, val)
    trainer = trainer_for(steps, train)
    if (given := keys.get("optimizer")) is None:
        _configure(trainer)
    else:
        trainer.optimizers = list(given) if isinstance(given, list | tuple) else [given]
    # With no scheduler, or one that waits for a plateau, the learning rate stays constant.
    has_shape = trainer.schedulers and "Plateau" not in type(trainer.schedulers[0]).__name__
    schedule = (lambda _, n: _SchedulerStepper(trainer_for(n, train))) if has_shape else "constant"
    return {
        "model": module,
        "optimizer": trainer.optimizers,
        "train": train,
        "val": val,
        "step": None if keys.get("loss") else TrainingStep(trainer),
        "schedule": schedule,
    } | keys


class _SchedulerStepper:
    """Steps the module's first scheduler as the Trainer would: by default, once an epoch."""

    def __init__(self, trainer: TrainerStandIn) -> None:
        _configure(trainer)
        config = trainer.lr_scheduler_configs[0]
        self._trainer, self._scheduler = trainer, config.scheduler
        self.optimizer = self._scheduler.optimizer
        interval = 1 if config.interval == "step" else trainer.steps_per_epoch
        self._every = interval and interval * config.frequency

    def step(self) -> None:
        trainer = self._trainer
        epoch_steps = trainer.steps_per_epoch or trainer.max_steps
        trainer.current_epoch = trainer.global_step // epoch_steps
        trainer.global_step += 1
        if self._every and trainer.global_step % self._every == 0:
            with trainer.attached():
                trainer.model.lr_scheduler_step(self._scheduler, None)


def _loader(datamodule: Any, module: Any, method: str) -> Any:
    holders = (holder for holder in (datamodule, module) if overrides(holder, method))
    return next((getattr(holder, method)() for holder in holders), None)


def _configure(trainer: TrainerStandIn) -> None:
    """Call `configure_optimizers`, and store its result, in any form that Lightning allows."""
    with trainer.attached():
        pending = [trainer.model.configure_optimizers()]
    configs: list[Mapping[str, Any]] = []
    while pending:
        match item := pending.pop(0):
            case list() | tuple():
                pending[:0] = item
            case {"optimizer": optimizer}:
                pending[:0] = [optimizer, item.get("lr_scheduler")]
            case Mapping():
                configs.append(item)
            case _ if isinstance(item, Optimizer) or hasattr(item, "zero_grad"):
                trainer.optimizers.append(item)
            case _ if item is not None:
                configs.append({"scheduler": item})
    defaults = {"interval": "epoch", "frequency": 1}
    trainer.lr_scheduler_configs = [SimpleNamespace(**{**defaults, **config}) for config in configs]
