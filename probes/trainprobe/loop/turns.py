"""Running a loop's body on to its next loss or its next step, on batches that it is given."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from trainprobe.engine.data.batches import copy_to
from trainprobe.engine.ranks import is_sharded
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.loop.batches import Sampler
from trainprobe.loop.body import Leave, LoopBody
from trainprobe.loop.first_steps import FirstSteps, groups_of
from trainprobe.loop.output_cache import Unsaved
from trainprobe.loop.real_run import LoopIsSpent
from trainprobe.loop.watcher import Handler, Real, Watcher

#: A "loss" or a "dry step" changes nothing. Only a "step" computes gradients and updates.
Goal = Literal["loss", "dry step", "step"]
# A scaler that has skipped this many steps in a row will never take one.
_MOST_SKIPS = 40
#: What schedules change. An optimizer may keep its own state beside them.
_SETTINGS = ("lr", "betas", "momentum", "weight_decay")


class Turns(Handler):
    def __init__(
        self, watcher: Watcher, first: FirstSteps, body: LoopBody, model: nn.Module
    ) -> None:
        #: Whether the body goes on past its loss, where it may fetch or count.
        self.runs_to_the_end = True
        self.has_fetched = False
        self._watcher, self._body, self._model = watcher, body, model
        self._source, self._backwards = first.source, first.usual.backwards
        self._held_out = watcher.evaluated_on.keys() - watcher.trained_on.keys()
        self._groups = groups_of(first.optimizers)
        self._weights = [weight for weight in first.weights if weight.requires_grad]
        self._sharded: list[Any] = [
            m for m in model.modules() if hasattr(m, "set_requires_gradient_sync")
        ]
        # A step is over when the optimizer that comes before the first one's next turn has stepped.
        self._last = first.usual.optimizers[-2:][0]
        self._goal: Goal = "loss"
        self._batches: Iterator[Any] = iter(())
        self._losses: list[Tensor] = []
        self._settings: list[dict[str, Any]] = []
        self._is_done = False
        self._fed: tuple[Any, ...] = ()
        watcher.handler = self
        watcher.hook(nn.Module, "train", self._set_mode)
        for scaler in watcher.scalers if first.quirks else ():
            scaler._enabled = True
        for wrapper in watcher.wrappers:
            wrapper.register_forward_pre_hook(Unsaved(self._synchronize))

    def take(self, goal: Goal, batches: list[Any]) -> Tensor:
        """The turn's loss. The script's changes to the optimizers' settings are dropped."""
        self._goal, self._losses, self._is_done, self.has_fetched = goal, [], False, False
        self._is_evaluating = not self._model.training
        again = (copy_to(batch, None) for batch in itertools.cycle(batches))
        self._batches = itertools.chain(batches, again)
        self._settings = [{k: group[k] for k in _SETTINGS if k in group} for group in self._groups]
        gradients = [] if goal == "step" else [weight.grad for weight in self._weights]
        needs_graph = torch.is_grad_enabled() or self._watcher.differentiates
        try:
            with self._watcher.inside(), torch.set_grad_enabled(needs_graph):
                self._run_body()
        finally:
            self._restore_settings()
            for weight, gradient in zip(self._weights, gradients, strict=False):
                weight.grad = gradient
        for module in self._sharded if goal == "loss" else ():
            module.set_requires_gradient_sync(True, recurse=False)
        losses, self._losses = self._losses[: self._backwards] or [torch.zeros(())], []
        return sum(losses[1:], losses[0])

    @contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        with Snapshot(self._watcher.modules, "device", parameters=False), torch.enable_grad():
            yield

    def on_backward(self, loss: Tensor, real: Real) -> None:
        self._watcher.link.pulse()
        if self._goal == "loss":
            self._losses.append(loss.clone() if self.runs_to_the_end else loss)
            self._is_done = True
            if not self.runs_to_the_end:
                raise Leave
        else:
            scales = [scaler.get_scale() for scaler in self._watcher.scalers[:1]]
            self._losses.append(loss.detach().mean() / (scales[0] if scales else 1))
        if self._goal == "step":
            real()
            return
        for weight in self._weights:  # the script may log its gradients, or change them
            is_writable = self._goal == "dry step" or is_sharded(weight)
            weight.grad = torch.zeros_like(weight) if is_writable else _zeros(weight)

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        if self._goal == "step":
            self._restore_settings()
            result = real()
        else:
            result = closure() if closure else None
        self._is_done |= optimizer.param_groups is self._last.param_groups and bool(self._losses)
        return result

    def on_clip(self, parameters: Any, norm: float, order: float, real: Real) -> Any:
        return real() if self._goal == "step" else torch.ones(())

    def on_zero_grad(self, real: Real) -> None:
        if self._goal == "step":
            real()

    def on_schedule(self, scheduler: LRScheduler, real: Real) -> None:
        pass

    def on_fetch(self, source: Any, position: int, real: Real) -> Any:
        # A loop may make its loader anew in each epoch.
        is_new = source not in self._held_out and not self._losses
        is_like = type(source) is type(self._source) and not isinstance(source, Sampler)
        is_fed = source is self._source or (is_like and (is_new or source in self._fed))
        # A loop may go over all of its training data to evaluate, and that pass must end.
        if not is_fed or (
            self._losses and self._is_done and not torch.is_grad_enabled() and position
        ):
            return real()
        self.has_fetched, self._fed = True, (source,)
        device = getattr(source, "device", None)  # Accelerate's loader moves its batches
        batch = next(self._batches)
        return copy_to(batch, device) if isinstance(device, torch.device) else batch

    def _run_body(self) -> None:
        turn = self._body.go_on if self._source is None else self._body.repeat
        for _ in range(_MOST_SKIPS * self._backwards):
            turn()
            if self._is_done:
                return
        if self._losses:
            raise FloatingPointError
        raise LoopIsSpent("does not reach its backward pass")

    def _set_mode(self, real: Real, module: nn.Module, mode: bool = True) -> Any:
        """While the probe evaluates, the script cannot put the model back in training mode."""
        return module if self._is_evaluating else real()

    def _synchronize(self, wrapper: Any, _: Any) -> None:
        """The script may have stopped between the batches of a step, where DDP does not average."""
        if self._goal == "loss":
            wrapper.require_backward_grad_sync = True

    def _restore_settings(self) -> None:
        for group, settings in zip(self._groups, self._settings, strict=False):
            group.update(settings)


def _zeros(weight: Tensor) -> Tensor:
    return weight.new_zeros(()).expand_as(weight)
