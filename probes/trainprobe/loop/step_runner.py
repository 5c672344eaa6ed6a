"""Running a loop's body up to its next loss or optimizer step, on the probe's batches."""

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
from trainprobe.loop.batches import BatchFunction
from trainprobe.loop.body import LeaveIteration, LoopBody
from trainprobe.loop.first_steps import FirstSteps, groups_of
from trainprobe.loop.output_cache import TransientHook
from trainprobe.loop.real_run import LoopExhaustedError
from trainprobe.loop.watcher import LoopHandler, RealCall, Watcher

#: How far to run the body. "loss" runs it up to one `backward`, and "dry step" through a whole
#: optimizer step; neither computes gradients or updates weights. "step" really trains.
Goal = Literal["loss", "dry step", "step"]
# A scaler that has skipped this many steps in a row will never take one.
_MAX_SKIPS = 40
#: The keys of a parameter group that schedules change. Others may hold the optimizer's state.
_SETTINGS = ("lr", "betas", "momentum", "weight_decay")


class StepRunner(LoopHandler):
    """Handles the script's calls while the probe is in control, according to the current goal."""

    def __init__(
        self, watcher: Watcher, first: FirstSteps, body: LoopBody, model: nn.Module
    ) -> None:
        #: Whether the body must continue after `backward`, because it fetches or counts there.
        self.runs_to_the_end = True
        self.has_fetched = False
        self._watcher, self._body, self._model = watcher, body, model
        self._source, self._backwards = first.source, first.typical_step.backwards
        self._held_out = watcher.evaluated_on.keys() - watcher.trained_on.keys()
        self._groups = groups_of(first.optimizers)
        self._weights = [weight for weight in first.weights if weight.requires_grad]
        self._sharded: list[Any] = [
            m for m in model.modules() if hasattr(m, "set_requires_gradient_sync")
        ]
        # With several optimizers, a step ends with the one that comes just before the first.
        self._last_optimizer = first.typical_step.optimizers[-2:][0]
        self._goal: Goal = "loss"
        self._batches: Iterator[Any] = iter(())
        self._losses: list[Tensor] = []
        self._settings: list[dict[str, Any]] = []
        self._is_done = self._is_evaluating = False
        self._fed: tuple[Any, ...] = ()
        watcher.handler = self
        watcher.hook(nn.Module, "train", self._set_mode)
        for scaler in watcher.scalers if first.quirks else ():
            scaler._enabled = True
        for wrapper in watcher.wrappers:
            wrapper.register_forward_pre_hook(TransientHook(self._synchronize))

    def run(self, goal: Goal, batches: list[Any]) -> Tensor:
        """Run the body to the goal and return the loss.

        Any change that the script makes to the learning rate or a similar setting is undone.
        """
        self._goal, self._losses, self._is_done, self.has_fetched = goal, [], False, False
        self._is_evaluating = not self._model.training
        copies = (copy_to(batch, None) for batch in itertools.cycle(batches))
        self._batches = itertools.chain(batches, copies)
        self._settings = [{k: group[k] for k in _SETTINGS if k in group} for group in self._groups]
        gradients = [] if goal == "step" else [weight.grad for weight in self._weights]
        needs_graph = torch.is_grad_enabled() or self._watcher.differentiates
        try:
            with self._watcher.intercepting(), torch.set_grad_enabled(needs_graph):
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
        """Restore the modules' state, apart from their weights, when the block ends."""
        with Snapshot(self._watcher.modules, "device", parameters=False), torch.enable_grad():
            yield

    def on_backward(self, loss: Tensor, real: RealCall) -> None:
        self._watcher.link.heartbeat()
        if self._goal == "loss":
            self._losses.append(loss.clone() if self.runs_to_the_end else loss)
            self._is_done = True
            if not self.runs_to_the_end:
                raise LeaveIteration
        else:
            scales = [scaler.get_scale() for scaler in self._watcher.scalers[:1]]
            self._losses.append(loss.detach().mean() / (scales[0] if scales else 1))
        if self._goal == "step":
            real()
            return
        for weight in self._weights:  # the script may log its gradients, or change them
            is_writable = self._goal == "dry step" or is_sharded(weight)
            weight.grad = torch.zeros_like(weight) if is_writable else _zeros(weight)

    def on_step(self, optimizer: Optimizer, closure: RealCall | None, real: RealCall) -> Any:
        if self._goal == "step":
            self._restore_settings()
            result = real()
        else:
            result = closure() if closure else None
        self._is_done |= optimizer.param_groups is self._last_optimizer.param_groups and bool(
            self._losses
        )
        return result

    def on_clip(self, parameters: Any, norm: float, order: float, real: RealCall) -> Any:
        return real() if self._goal == "step" else torch.ones(())

    def on_zero_grad(self, real: RealCall) -> None:
        if self._goal == "step":
            real()

    def on_schedule(self, scheduler: LRScheduler, real: RealCall) -> None:
        pass

    def on_fetch(self, source: Any, position: int, real: RealCall) -> Any:
        # A loop may create a new loader in each epoch.
        is_new = source not in self._held_out and not self._losses
        is_like = type(source) is type(self._source) and not isinstance(source, BatchFunction)
        is_fed = source is self._source or (is_like and (is_new or source in self._fed))
        # A loop may evaluate on all of its training data, and that pass must be allowed to end.
        if not is_fed or (
            self._losses and self._is_done and not torch.is_grad_enabled() and position
        ):
            return real()
        self.has_fetched, self._fed = True, (source,)
        device = getattr(source, "device", None)  # Accelerate's loader moves its batches
        batch = next(self._batches)
        return copy_to(batch, device) if isinstance(device, torch.device) else batch

    def _run_body(self) -> None:
        run_iteration = self._body.run_next if self._source is None else self._body.repeat_innermost
        for _ in range(_MAX_SKIPS * self._backwards):
            run_iteration()
            if self._is_done:
                return
        if self._losses:
            raise FloatingPointError
        raise LoopExhaustedError("does not reach its backward pass")

    def _set_mode(self, real: RealCall, module: nn.Module, mode: bool = True) -> Any:
        """Ignore the script's `train()` and `eval()` while the probe is evaluating."""
        return module if self._is_evaluating else real()

    def _synchronize(self, wrapper: Any, _: Any) -> None:
        """Make DDP average gradients. The script may have been stopped inside `no_sync`."""
        if self._goal == "loss":
            wrapper.require_backward_grad_sync = True

    def _restore_settings(self) -> None:
        for group, settings in zip(self._groups, self._settings, strict=False):
            group.update(settings)


def _zeros(weight: Tensor) -> Tensor:
    """Return read-only zeros in the weight's shape, which take no memory."""
    return weight.new_zeros(()).expand_as(weight)
