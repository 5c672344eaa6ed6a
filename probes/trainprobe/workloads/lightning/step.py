"""A module's `training_step`, with the hooks that a Trainer calls around it."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from trainprobe.workloads.hooks import StepHooks
from trainprobe.workloads.lightning.plan import NoTrainer, Plan, overrides

# They are kept on the module, so that a return to the starting point takes them back.
_EPOCH, _BATCHES = "_trainprobe_epoch", "_trainprobe_batches"
# These are given a part of the step that the engine keeps to itself.
_OUT_OF_REACH = ("backward", "configure_gradient_clipping", "optimizer_step", "optimizer_zero_grad")


class TrainingStep(StepHooks):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._module = plan, plan.model
        self._takes_index = len(inspect.signature(plan.model.training_step).parameters) > 1
        self._last: tuple[Any, Any, int] = (None, None, 0)
        self._to_train: Iterator[int] = iter(())
        self.not_run: list[str] = [name for name in _OUT_OF_REACH if overrides(plan.model, name)]

    def __call__(self, model: Any, batch: Any) -> Any:
        is_training = model.training and torch.is_grad_enabled()
        number = next(self._to_train, None)
        with self._plan.attached():
            index = self._go_to(number)
            batch = self._transferred(batch)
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
        with self._plan.attached():
            self._call("on_after_backward")
            for optimizer in self._plan.optimizers:
                self._call("on_before_optimizer_step", optimizer)

    def after_update(self, model: Any) -> None:
        (outputs, batch, index), self._last = self._last, (None, None, 0)
        with self._plan.attached():
            for optimizer in self._plan.optimizers:
                self._call("on_before_zero_grad", optimizer)
            self._plan.global_step += 1
            self._call("on_train_batch_end", outputs, batch, index)

    def _go_to(self, number: int | None) -> int:
        """Set the plan's clock to this batch of the run, and give its index in the epoch.

        A batch that is only measured comes at the time of the last one trained, with index 0.
        """
        plan, own = self._plan, vars(self._module)
        time = max(0, own.get(_BATCHES, 0) - 1) if number is None else number
        plan.current_epoch, index = map(int, divmod(time, plan.num_training_batches))
        plan.global_step = time // plan.accumulate_grad_batches
        if _EPOCH not in own:
            self._call("on_fit_start")
            self._call("on_train_start")
        if own.get(_EPOCH) != plan.current_epoch:
            own[_EPOCH] = plan.current_epoch
            self._call("on_train_epoch_start")
        return 0 if number is None else index

    def _call(self, name: str, *arguments: Any) -> None:
        if name not in self.not_run and overrides(self._module, name):
            try:
                getattr(self._module, name)(*arguments)
            except NoTrainer:
                self.not_run.append(name)

    def _transferred(self, batch: Any) -> Any:
        """The batch is on the device already, but the first two hooks expect it on the host."""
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
        holders = (self._plan.datamodule, self._module)
        return next((getattr(holder, name) for holder in holders if overrides(holder, name)), None)
