"""A module's `training_step`, with the hooks that a Trainer calls around it."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from trainprobe.workloads.hooks import StepHooks
from trainprobe.workloads.lightning.trainer_stand_in import (
    NoTrainerError,
    TrainerStandIn,
    overrides,
)

# These counters are attributes of the module, so that restoring a snapshot resets them too.
_EPOCH, _BATCHES = "_trainprobe_epoch", "_trainprobe_batches"
# These hooks would replace a part of the step that the engine does itself.
_UNSUPPORTED_HOOKS = (
    "backward",
    "configure_gradient_clipping",
    "optimizer_step",
    "optimizer_zero_grad",
)


class TrainingStep(StepHooks):
    def __init__(self, trainer: TrainerStandIn) -> None:
        self._trainer, self._module = trainer, trainer.model
        self._takes_index = len(inspect.signature(trainer.model.training_step).parameters) > 1
        self._last: tuple[Any, Any, int] = (None, None, 0)
        self._to_train: Iterator[int] = iter(())
        self.not_run: list[str] = [
            name for name in _UNSUPPORTED_HOOKS if overrides(trainer.model, name)
        ]

    def __call__(self, model: Any, batch: Any) -> Any:
        is_training = model.training and torch.is_grad_enabled()
        number = next(self._to_train, None)
        with self._trainer.attached():
            index = self._set_counters(number)
            batch = self._transfer(batch)
            if is_training:
                self._call("on_train_batch_start", batch, index)
            result = model.training_step(*(batch, index)[: 1 + self._takes_index])
            if result is None and number is None and self._takes_index:
                result = model.training_step(batch, 1)  # it may skip by the index alone
            if result is None:  # a skipped batch, like one with no labels: no loss, no gradient
                return torch.full((), math.nan, requires_grad=True)
            if is_training:
                outputs = result if isinstance(result, dict) else {"loss": result}
                self._call("on_before_backward", outputs.get("loss"))
                self._last = (outputs, batch, index)
        return result

    def before_batches(self, count: int) -> None:
        first = vars(self._module).get(_BATCHES, 0)
        vars(self._module)[_BATCHES] = first + count
        self._to_train = iter(range(first, first + count))

    def before_update(self, model: Any) -> None:
        with self._trainer.attached():
            self._call("on_after_backward")
            for optimizer in self._trainer.optimizers:
                self._call("on_before_optimizer_step", optimizer)

    def after_update(self, model: Any) -> None:
        (outputs, batch, index), self._last = self._last, (None, None, 0)
        with self._trainer.attached():
            for optimizer in self._trainer.optimizers:
                self._call("on_before_zero_grad", optimizer)
            self._trainer.global_step += 1
            self._call("on_train_batch_end", outputs, batch, index)

    def _set_counters(self, number: int | None) -> int:
        """Set the trainer's counters for this batch of the run, and return its index in the epoch.

        `number` is `None` for a batch that is only measured. That gets the counters of the last
        trained batch, and index 0.
        """
        trainer, attributes = self._trainer, vars(self._module)
        time = max(0, attributes.get(_BATCHES, 0) - 1) if number is None else number
        trainer.current_epoch, index = map(int, divmod(time, trainer.num_training_batches))
        trainer.global_step = time // trainer.accumulate_grad_batches
        if _EPOCH not in attributes:
            self._call("on_fit_start")
            self._call("on_train_start")
        if attributes.get(_EPOCH) != trainer.current_epoch:
            attributes[_EPOCH] = trainer.current_epoch
            self._call("on_train_epoch_start")
        return 0 if number is None else index

    def _call(self, name: str, *arguments: Any) -> None:
        if name not in self.not_run and overrides(self._module, name):
            try:
                getattr(self._module, name)(*arguments)
            except NoTrainerError:
                self.not_run.append(name)

    def _transfer(self, batch: Any) -> Any:
        """Run the transfer hooks. The first two expect the batch on the host, so move it back."""
        before, transfer, after = map(
            self._data_hook,
            ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"),
        )
        if before or transfer:
            batch = tree_map_only(torch.Tensor, torch.Tensor.cpu, batch)
            batch = before(batch, 0) if before else batch
            transfer = transfer or self._module.transfer_batch_to_device
            batch = transfer(batch, self._module.device, 0)
        return after(batch, 0) if after else batch

    def _data_hook(self, name: str) -> Any:
        holders = (self._trainer.datamodule, self._module)
        return next((getattr(holder, name) for holder in holders if overrides(holder, name)), None)
