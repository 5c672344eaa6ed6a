"""A module's `training_step`, with the hooks that a Trainer calls around it."""

import inspect
import math
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from trainprobe.workloads.hooks import StepHooks
from trainprobe.workloads.lightning.plan import NoTrainer, Plan, overrides

# It is kept on the module, so that a return to the starting point takes it back.
_HAS_STARTED = "_trainprobe_has_started"
_OPENING = ("on_fit_start", "on_train_start", "on_train_epoch_start")
# These are given a part of the step that the engine keeps to itself.
_OUT_OF_REACH = ("backward", "configure_gradient_clipping", "optimizer_step", "optimizer_zero_grad")


class TrainingStep(StepHooks):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._module = plan, plan.model
        self._takes_index = len(inspect.signature(plan.model.training_step).parameters) > 1
        self._last: tuple[Any, Any] = (None, None)
        self.not_run: list[str] = [name for name in _OUT_OF_REACH if overrides(plan.model, name)]

    def __call__(self, model: Any, batch: Any) -> Any:
        is_training = model.training and torch.is_grad_enabled()
        with self._plan.attached():
            if _HAS_STARTED not in vars(model):
                vars(model)[_HAS_STARTED] = True
                for name in _OPENING:
                    self._call(name)
            batch = self._transferred(batch)
            if is_training:
                self._call("on_train_batch_start", batch, 0)
            result = model.training_step(*(batch, 0)[: 1 + self._takes_index])
            if result is None:  # a skipped batch, like one with no labels: no loss, no gradient
                return torch.full((), math.nan, requires_grad=True)
            if is_training:
                outputs = result if isinstance(result, dict) else {"loss": result}
                self._call("on_before_backward", outputs.get("loss"))
                self._last = (outputs, batch)
        return result

    def before_update(self, model: Any) -> None:
        with self._plan.attached():
            self._call("on_after_backward")
            for optimizer in self._plan.optimizers:
                self._call("on_before_optimizer_step", optimizer)

    def after_update(self, model: Any) -> None:
        (outputs, batch), self._last = self._last, (None, None)
        with self._plan.attached():
            for optimizer in self._plan.optimizers:
                self._call("on_before_zero_grad", optimizer)
            self._call("on_train_batch_end", outputs, batch, 0)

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
