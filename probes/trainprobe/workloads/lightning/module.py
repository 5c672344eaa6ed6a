"""The keys of a workload, from a module's own hooks."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from torch.optim import Optimizer

from trainprobe.errors import WorkloadError
from trainprobe.workloads.defaults import ASSUMED_STEPS
from trainprobe.workloads.lightning.loaders import as_one
from trainprobe.workloads.lightning.plan import Plan, overrides
from trainprobe.workloads.lightning.step import TrainingStep


def describe(module: Any, train: Any, val: Any, keys: dict[str, Any]) -> dict[str, Any]:
    if not getattr(module, "automatic_optimization", True) and "update" not in keys:
        raise WorkloadError(
            "This LightningModule optimizes manually, which needs a running Trainer. Pass "
            "`update=`, a function (model, batch) -> loss that does the same steps."
        )
    datamodule = keys.pop("datamodule", None) or (train if hasattr(train, "setup") else None)
    steps = keys.get("steps") or ASSUMED_STEPS

    def plan_for(steps: int, train: Any) -> Plan:
        return Plan(module, datamodule, steps, train, keys.get("accumulation") or 1)

    with plan_for(steps, None).attached():
        for holder in filter(None, (datamodule, module)):
            holder.prepare_data()
            holder.setup("fit")
        if overrides(module, "configure_model"):
            module.configure_model()
        if train is None or train is datamodule:
            train = _loader(datamodule, module, "train_dataloader")
            val = _loader(datamodule, module, "val_dataloader") if val is None else val
    train, val = as_one(train, val)
    plan = plan_for(steps, train)
    if (given := keys.get("optimizer")) is None:
        _configure(plan)
    else:
        plan.optimizers = list(given) if isinstance(given, list | tuple) else [given]
    # With no scheduler, or one that waits for a plateau, the Trainer keeps the rate as it is.
    has_shape = plan.schedulers and "Plateau" not in type(plan.schedulers[0]).__name__
    return {
        "model": module,
        "optimizer": plan.optimizers,
        "train": train,
        "val": val,
        "step": None if keys.get("loss") else TrainingStep(plan),
        "schedule": (lambda _, n: _Stepper(plan_for(n, train))) if has_shape else "constant",
    } | keys


class _Stepper:
    """Steps the module's first scheduler as the Trainer would: by default, once an epoch."""

    def __init__(self, plan: Plan) -> None:
        _configure(plan)
        config = plan.lr_scheduler_configs[0]
        self._plan, self._scheduler = plan, config.scheduler
        self.optimizer = self._scheduler.optimizer
        interval = 1 if config.interval == "step" else plan.steps_per_epoch
        self._every = interval and interval * config.frequency

    def step(self) -> None:
        plan = self._plan
        plan.current_epoch = plan.global_step // (plan.steps_per_epoch or plan.max_steps)
        plan.global_step += 1
        if self._every and plan.global_step % self._every == 0:
            with plan.attached():
                plan.model.lr_scheduler_step(self._scheduler, None)


def _loader(datamodule: Any, module: Any, method: str) -> Any:
    holders = (holder for holder in (datamodule, module) if overrides(holder, method))
    return next((getattr(holder, method)() for holder in holders), None)


def _configure(plan: Plan) -> None:
    """Fills in the plan, from any of the forms that Lightning allows."""
    with plan.attached():
        pending = [plan.model.configure_optimizers()]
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
                plan.optimizers.append(item)
            case _ if item is not None:
                configs.append({"scheduler": item})
    defaults = {"interval": "epoch", "frequency": 1}
    plan.lr_scheduler_configs = [SimpleNamespace(**{**defaults, **config}) for config in configs]
