"""A `LightningModule` as a workload. Lightning itself is never imported."""

import inspect
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainprobe.errors import WorkloadError
from trainprobe.workloads.defaults import ASSUMED_STEPS


def describe(module: Any, train: Any, val: Any, keys: dict[str, Any]) -> dict[str, Any]:
    if not getattr(module, "automatic_optimization", True) and "update" not in keys:
        raise WorkloadError(
            "This LightningModule optimizes manually, which needs a running Trainer. Pass "
            "`update=`, a function (model, batch) -> loss that does the same steps."
        )
    datamodule = keys.pop("datamodule", None) or (train if hasattr(train, "setup") else None)
    for holder in filter(None, (datamodule, module)):
        holder.prepare_data()
        holder.setup("fit")
    if train is None or train is datamodule:
        train = _loader(datamodule or module, "train_dataloader")
        val = _loader(datamodule or module, "val_dataloader") if val is None else val
    per_epoch = _steps_per_epoch(train, keys.get("accumulation", 1))

    def configure(steps: int) -> tuple[list[Optimizer], list[Any]]:
        with _without_trainer(module, _Plan(steps, per_epoch, datamodule)):
            return _parts(module.configure_optimizers())

    def step(model: Any, batch: Any) -> Any:
        with _without_trainer(model, plan):
            batch = (datamodule or model).on_after_batch_transfer(batch, 0)
            takes_index = len(inspect.signature(model.training_step).parameters) > 1
            return model.training_step(batch, 0) if takes_index else model.training_step(batch)

    plan = _Plan(keys.get("steps") or ASSUMED_STEPS, per_epoch, datamodule)
    optimizers, schedulers = configure(plan.max_steps)
    described = {"model": module, "optimizer": optimizers, "train": train, "val": val, "step": step}
    if schedulers and not isinstance(schedulers[0]["scheduler"], ReduceLROnPlateau):
        described["schedule"] = lambda _, steps: _Stepper(configure(steps)[1][0], per_epoch)
    return described | keys


class _Plan:
    """Stands in for `self.trainer`, for the few things that modules ask it about the run."""

    current_epoch = global_step = global_rank = local_rank = 0
    world_size = num_devices = num_nodes = 1
    is_global_zero = True
    logger = None

    def __init__(self, steps: int, per_epoch: int | None, datamodule: Any) -> None:
        self.max_steps = self.estimated_stepping_batches = steps
        self.max_epochs = -(-steps // (per_epoch or steps))
        self.datamodule = datamodule

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"The module uses self.trainer.{name}, but a probe runs without a Trainer. "
            "Pass your own `step=` or `optimizer=`."
        )


class _Stepper:
    """Steps a scheduler as the Trainer would: by default, once an epoch."""

    def __init__(self, config: Mapping[str, Any], per_epoch: int | None) -> None:
        self._scheduler, self._calls = config["scheduler"], itertools.count(1)
        self.optimizer = self._scheduler.optimizer
        interval = 1 if config.get("interval") == "step" else per_epoch
        self._every = interval and interval * config.get("frequency", 1)

    def step(self) -> None:
        if self._every and next(self._calls) % self._every == 0:
            self._scheduler.step()


@contextmanager
def _without_trainer(module: Any, plan: _Plan) -> Iterator[None]:
    own = vars(module)
    stand_ins = {"_trainer": plan, "log": _ignore, "log_dict": _ignore}
    before = {name: own[name] for name in stand_ins if name in own}
    own.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del own[name]
        own.update(before)


def _ignore(*_: Any, **__: Any) -> None:
    pass


def _loader(holder: Any, method: str) -> Any:
    is_lightnings_own = getattr(holder, method).__module__.endswith("core.hooks")
    return None if is_lightnings_own else getattr(holder, method)()


def _steps_per_epoch(train: Any, accumulation: int) -> int | None:
    try:
        return -(-len(train) // accumulation)
    except TypeError:
        return None


def _parts(configured: Any) -> tuple[list[Optimizer], list[Any]]:
    """The optimizers and scheduler settings, in any of the forms that Lightning allows."""
    optimizers, schedulers, pending = [], [], [configured]
    while pending:
        match item := pending.pop(0):
            case Optimizer():
                optimizers.append(item)
            case list() | tuple():
                pending[:0] = item
            case {"optimizer": optimizer}:
                pending[:0] = [optimizer, item.get("lr_scheduler")]
            case Mapping():
                schedulers.append(item)
            case _ if item is not None:
                schedulers.append({"scheduler": item})
    return optimizers, schedulers
