"""Racing a hand-written loop to its end, to learn its length and its schedule.

The model answers from memory, a loader repeats one batch, and `backward` does nothing.
"""

import copy
import statistics
import time
import traceback
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from trainprobe.failure import explain
from trainprobe.scripts.loop.first_steps import FirstSteps
from trainprobe.scripts.loop.memory import Memory
from trainprobe.scripts.loop.rewinding import loops_around
from trainprobe.scripts.loop.watcher import Handler, Real, Watcher
from trainprobe.scripts.sandbox.process import Ended
from trainprobe.scripts.sources import last_batch, length_of, plain_loader

SECONDS = 20.0
_REMEMBERED_OUTPUTS = 16


class Rehearsal(Handler):
    """Goes on from the first steps, and adds to their `rates`."""

    def __init__(self, watcher: Watcher, first: FirstSteps) -> None:
        self.loops = loops_around(watcher.process.own_frames())
        #: Why it did not reach the loop's end.
        self.cut_short = ""
        self.has_second_phase = self.has_plateau = self.ends_on_evaluation = False
        #: The steps after which each scheduler was stepped.
        self.scheduled: dict[LRScheduler, list[int]] = {}
        #: The first step that trains weights which were frozen, or in no optimizer, at the start.
        self.unfreezes_at: int | None = None
        #: The first step in which a module that began in training mode is trained outside of it.
        self.left_in_eval: dict[nn.Module, int] = {}
        self._watcher, self._first = watcher, first
        self._trained = _trained_by(first.optimizers[0])
        self._began_training = {module for module in watcher.modules if module.training}
        #: For each that has run with gradients in this step: whether it ever was in training mode.
        self._modes: dict[nn.Module, bool] = {}
        self._made = list(watcher.optimizers)
        self._batches: dict[Any, Any] = {}
        self._losses: list[float] = []
        self._gradients = {w: w.grad for w in first.weights if w.grad is not None}
        self._is_scheduling = False
        self._deadline = time.process_time() + SECONDS

    @property
    def steps(self) -> int:
        return len(self._first.rates.highest)

    @property
    def loss_drifts(self) -> bool:
        """Whether the loss moved, although neither the model nor the batch did."""
        tenth = len(self._losses) // 10
        if tenth < 2 or self._first.source not in self._batches:
            return False
        early, late = self._losses[1 : tenth + 1], self._losses[-tenth:]
        before, after = statistics.median(early), statistics.median(late)
        noise = statistics.median(abs(loss - after) for loss in late)
        return abs(after - before) > max(4 * noise, 0.05 * abs(after))

    def run(self) -> None:
        watcher, process = self._watcher, self._watcher.process
        watcher.handler = self
        # A gradient with respect to the inputs needs the real model.
        memory = Memory(watcher.modules, 0 if watcher.differentiates else _REMEMBERED_OUTPUTS)
        try:
            with memory.answering(watcher.note_call), torch.compiler.set_stance("force_eager"):
                process.resume()
        except Ended as end:
            frames = traceback.walk_tb(end.error.__traceback__) if end.error else ()
            if end.error and self._is_in_loop(list(frames)):
                self.cut_short = f"stopped on {explain(end.error).cause}"
        else:
            frames = ((frame, frame.f_lineno) for frame in process.frames())
            if not self.has_second_phase and self._is_in_loop(list(frames)):
                self.cut_short = f"ran out of its {SECONDS:g} s"

    def on_backward(self, loss: Tensor, real: Real) -> None:
        for weight, gradient in self._gradients.items():  # the script may look at them
            if weight.grad is None:
                weight.grad = gradient
        if len(self._losses) < self.steps:
            self._losses.append(float(loss.detach().sum()))

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        result, first = closure() if closure else None, self._first
        if optimizer is first.optimizers[0]:
            first.rates.note(group for made in self._made for group in made.param_groups)
            self.ends_on_evaluation = False
            self._note_changes(optimizer)
        elif optimizer not in first.optimizers:
            own = {weight for group in optimizer.param_groups for weight in group["params"]}
            if optimizer in self._made and own.isdisjoint(first.weights):
                first.optimizers.append(optimizer)
                first.quirks["has optimizers with losses of their own"] = None
            else:
                self.has_second_phase = True
                self._watcher.process.pause()
        self._check_time()
        return result

    def on_clip(self, arguments: dict[str, Any], real: Real) -> Tensor:
        return torch.ones(())

    def on_zero_grad(self, real: Real) -> None:
        pass

    def on_call(self, module: nn.Module) -> None:
        self.ends_on_evaluation = not (module.training and torch.is_grad_enabled())
        if torch.is_grad_enabled() and module in self._began_training:
            self._modes[module] = module.training or self._modes.get(module, False)
        self._check_time()

    def on_fetch(self, source: Any, position: int, real: Real) -> Any:
        length = length_of(source)
        if length is None or source is not plain_loader(source):
            return real()
        if position >= length:
            raise StopIteration
        if source not in self._batches:
            batch = real()
            if position and position == length - 1:  # the last may be a short one
                return batch
            self._batches[source] = batch
        batch = copy.copy(self._batches[source])
        return last_batch(source, batch) if position == length - 1 else batch

    def on_schedule(self, scheduler: LRScheduler, real: Real) -> None:
        if isinstance(scheduler, ReduceLROnPlateau):
            self.has_plateau = True
            return
        if not self._is_scheduling:  # one scheduler may step others
            self.scheduled.setdefault(scheduler, []).append(self.steps)
        before, self._is_scheduling = self._is_scheduling, True
        try:
            real()
        finally:
            self._is_scheduling = before

    def _note_changes(self, optimizer: Optimizer) -> None:
        if not self.unfreezes_at and not _trained_by(optimizer) <= self._trained:
            self.unfreezes_at = self.steps
        for module, was_training in self._modes.items():
            if not was_training:
                self.left_in_eval.setdefault(module, self.steps)
        self._modes = {}

    def _check_time(self) -> None:
        if time.process_time() > self._deadline:
            self._watcher.process.pause()

    def _is_in_loop(self, frames: list[Any]) -> bool:
        return not self.loops or any(self.loops[0].holds(*place) for place in frames)


def _trained_by(optimizer: Optimizer) -> set[int]:
    return {id(w) for group in optimizer.param_groups for w in group["params"] if w.requires_grad}
