"""The object that a LightningModule finds as `self.trainer`, since no Trainer runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any


class NoTrainerError(AttributeError):
    """The module asked for something that only a running Trainer has."""


class _NullLogger:
    """A logger that accepts any call, and does nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: Any, **__: Any) -> Any:
        return self

    def __bool__(self) -> bool:
        return False


class _SingleDeviceStrategy:
    """A strategy for one device, whose collective operations do nothing."""

    global_rank = local_rank = 0
    world_size, is_global_zero = 1, True

    def all_gather(self, value: Any, *_: Any, **__: Any) -> Any:
        return value

    broadcast = reduce = all_gather

    def barrier(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        raise _needs_trainer(f"strategy.{name}")


class TrainerStandIn:
    """Stands in for `self.trainer`, with the attributes that modules commonly read."""

    current_epoch = global_step = global_rank = local_rank = node_rank = 0
    world_size = num_devices = num_nodes = 1
    is_global_zero = True
    sanity_checking = testing = predicting = fast_dev_run = False
    logger, loggers = _NullLogger(), ()
    strategy = _SingleDeviceStrategy()
    # The Trainer's defaults.
    log_every_n_steps, limit_train_batches = 50, 1.0

    def __init__(
        self, module: Any, datamodule: Any, steps: int, train: Any, accumulation: int
    ) -> None:
        self.model = self.lightning_module = module
        self.datamodule, self.accumulate_grad_batches = datamodule, accumulation
        self.train_dataloader, batches = train, _length(train)
        self.num_training_batches = batches or float("inf")
        self.steps_per_epoch = batches and -(-batches // accumulation)
        self.max_steps = self.estimated_stepping_batches = steps
        self.max_epochs = -(-steps // (self.steps_per_epoch or steps))
        self.optimizers: list[Any] = []
        self.lr_scheduler_configs: list[SimpleNamespace] = []
        self.callback_metrics: dict[str, Any] = {}

    @property
    def schedulers(self) -> list[Any]:
        return [config.scheduler for config in self.lr_scheduler_configs]

    @property
    def training(self) -> bool:
        return bool(self.model.training)

    @property
    def validating(self) -> bool:
        return not self.training

    def __getattr__(self, name: str) -> Any:
        raise _needs_trainer(name)

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Be the module's trainer, and silence its logging, until the block ends."""
        attributes = vars(self.model)
        stand_ins = {
            "optimizers": lambda *_, **__: _one_or_all(self.optimizers),
            "lr_schedulers": lambda: _one_or_all(self.schedulers),
            **dict.fromkeys(("log", "log_dict", "print"), _NullLogger()),
        }
        # The module may have attributes of its own by these names.
        stand_ins = {n: v for n, v in stand_ins.items() if n not in attributes}
        trainer = attributes["_trainer"]
        attributes.update(stand_ins, _trainer=self)
        try:
            yield
        finally:
            for name, stand_in in stand_ins.items():
                if attributes.get(name) is stand_in:
                    del attributes[name]
            attributes["_trainer"] = trainer


def overrides(holder: Any, method: str) -> bool:
    """Return whether the user has overridden this hook of Lightning's."""
    function = getattr(holder, method, None)
    stock = ("core.hooks", "core.module", "core.datamodule")
    return function is not None and not getattr(function, "__module__", "").endswith(stock)


def _needs_trainer(name: str) -> NoTrainerError:
    return NoTrainerError(
        f"The module uses self.trainer.{name}, but a probe runs without a Trainer. If that is "
        "in `configure_optimizers`, pass `optimizer=`; if in `training_step`, pass `step=`."
    )


def _length(train: Any) -> int | None:
    try:
        return len(train)
    except TypeError:
        return None


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items or None
