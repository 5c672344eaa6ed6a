"""Running a paused loop on to its next loss or its next step, on batches that it is given."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from trainprobe.engine.data.batches import copy_to
from trainprobe.scripts.loop.first_steps import FirstSteps
from trainprobe.scripts.loop.watcher import Handler, Real, Watcher
from trainprobe.scripts.sandbox.process import Ended

#: A "loss" or "dry step" turn changes nothing. Only a "step" computes gradients and updates.
Goal = Literal["loss", "dry step", "step"]
# A scaler that has skipped this many steps in a row will never take one.
_MOST_SKIPS = 40


class Turns(Handler):
    def __init__(self, watcher: Watcher, first: FirstSteps, backwards: int) -> None:
        self.is_at_loss = False
        #: While set, the script cannot put the model back in training mode.
        self.is_evaluating = False
        self._watcher, self._backwards = watcher, backwards
        self._dataset = getattr(first.source, "dataset", first.source)
        self._optimizers = [o for o in watcher.optimizers if o in first.optimizers]
        # A step is over when the optimizer that comes before the first one's next turn has stepped.
        self._last = first.usual.optimizers[-2:][0]
        self._goal: Goal = "loss"
        self._batches: Iterator[Any] = iter(())
        self._losses: list[Tensor] = []
        self._settings: list[dict[str, Any]] = []
        self._zeros: dict[Tensor, Tensor] = {}
        watcher.handler = self
        watcher.hook(nn.Module, "train", self._set_mode)

    def take(self, goal: Goal, batches: list[Any]) -> Tensor:
        """The turn's loss. The script's changes to the optimizers' settings are dropped."""
        self._goal, self._losses = goal, []
        again = (copy_to(batch, None) for batch in itertools.cycle(batches))
        self._batches = itertools.chain(batches, again)
        self._settings = [_copied(group) for group in self._groups()]
        try:
            if goal == "step":
                self._watcher.process.resume()
            else:
                with self._gradients_hidden():
                    self._watcher.process.resume()
        finally:
            self._restore_settings()
        losses, self._losses = self._losses[: self._backwards] or [torch.zeros(())], []
        return sum(losses[1:], losses[0])

    def on_backward(self, loss: Tensor, real: Real) -> None:
        self.is_at_loss = self._goal == "loss"
        if self.is_at_loss:
            self._losses.append(loss)
            self._watcher.process.pause()
            return
        scales = [scaler.get_scale() for scaler in self._watcher.scalers[:1]]
        self._losses.append(loss.detach().mean() / (scales[0] if scales else 1))
        if scales and len(self._losses) > _MOST_SKIPS * self._backwards:
            self._watcher.process.pause(Ended(FloatingPointError()))
        if self._goal == "step":
            real()
        else:
            self._give_zeros()

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        if self._goal == "step":
            self._restore_settings()
            result = real()
        else:
            result = closure() if closure else None
        if self._goal != "loss" and optimizer.param_groups is self._last.param_groups:
            self.is_at_loss = False
            self._watcher.process.pause()
        return result

    def on_clip(self, arguments: dict[str, Any], real: Real) -> Any:
        return real() if self._goal == "step" else torch.ones(())

    def on_zero_grad(self, real: Real) -> None:
        if self._goal == "step":
            real()

    def on_schedule(self, scheduler: LRScheduler, real: Real) -> None:
        pass

    def on_fetch(self, source: Any, position: int, real: Real) -> Any:
        is_fed = torch.is_grad_enabled() and getattr(source, "dataset", source) is self._dataset
        return next(self._batches) if is_fed else real()

    def _set_mode(self, real: Real, module: nn.Module, mode: bool = True) -> Any:
        return module if self.is_evaluating else real()

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _restore_settings(self) -> None:
        for group, settings in zip(self._groups(), self._settings, strict=False):
            group.update(settings)

    @contextmanager
    def _gradients_hidden(self) -> Iterator[None]:
        """The script may log its gradients, or clear them, and gets zeros to do that with."""
        weights = [w for group in self._groups() for w in group["params"] if w.requires_grad]
        if weights[0] not in self._zeros:  # it has adopted another's weights
            self._zeros = {weight: weight.new_zeros(()).expand_as(weight) for weight in weights}
        gradients = [weight.grad for weight in self._zeros]
        self._give_zeros()
        try:
            yield
        finally:
            for weight, gradient in zip(self._zeros, gradients, strict=True):
                weight.grad = gradient

    def _give_zeros(self) -> None:
        may_write = self._goal == "dry step"
        for weight, zeros in self._zeros.items():
            weight.grad = torch.zeros_like(weight) if may_write else zeros


def _copied(group: dict[str, Any]) -> dict[str, Any]:
    """The settings that schedules change. An optimizer may keep its own state beside them."""
    return {key: group[key] for key in ("lr", "betas", "momentum", "weight_decay") if key in group}
