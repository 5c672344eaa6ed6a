"""Running a loop to its end without training, to learn its length and its schedule.

The model's outputs come from a cache, a loader repeats one batch, and `backward` does nothing.
"""

import copy
import dis
import math
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from trainprobe.engine.optional import eagerly
from trainprobe.engine.ranks import RANKS
from trainprobe.loop import extrapolation
from trainprobe.loop.batches import Sampler, Samplers, last_batch, length_of, plain_loader
from trainprobe.loop.body import LoopBody
from trainprobe.loop.first_steps import OWN_LOSSES, FirstSteps, groups_of, weights_of
from trainprobe.loop.output_cache import OutputCache
from trainprobe.loop.real_run import STEPS
from trainprobe.loop.watcher import Handler, Real, Watcher
from trainprobe.tracebacks import is_users

_CACHED_OUTPUTS, _STEPS_BETWEEN_LOOKS = 16, 8


class DryRun(Handler):
    """Goes on from the first steps, and adds to their `rates`. `then` is called at its end, which
    comes before the first line after the loop."""

    def __init__(
        self,
        watcher: Watcher,
        first: FirstSteps,
        body: LoopBody,
        samplers: Samplers,
        then: Callable[[], None],
    ) -> None:
        self.loops = first.loops
        own = [loop for loop in self.loops if is_users(loop.frame.f_code.co_filename)]
        del self.loops[: self.loops.index(own[0]) if own else 0]
        length = length_of(first.source) or math.inf
        #: The steps in one, where that is known.
        self.epoch = math.ceil(length / first.batches_in_step) if length < math.inf else None
        #: The steps in all, as far as the ranges of the loops show.
        self.looped: int | None = None
        #: What the script raised in its loop.
        self.error: BaseException | None = None
        self.is_cut_short = self.has_skipped = False
        self.has_second_phase = self.has_plateau = self.ends_on_evaluation = False
        #: Whether the function that holds the loop is later called with other data.
        self.changes_data = False
        #: The steps after which each scheduler was stepped.
        self.scheduled: dict[LRScheduler, list[int]] = {}
        #: The first step that trains weights which were frozen, or in no optimizer, at the start.
        self.unfreezes_at: int | None = None
        #: The first step in which a module that began in training mode is trained outside of it.
        self.left_in_eval: dict[nn.Module, int] = {}
        self._watcher, self._first, self._then = watcher, first, then
        self._body, self._samplers = body, samplers
        self._source, self._batches_in_step = first.source, first.batches_in_step
        self._trained = _trained_by(first.optimizers[0])
        self._began_training = {module for module in watcher.modules if module.training}
        #: For each that has run with gradients in this step: whether it ever was in training mode.
        self._modes: dict[nn.Module, bool] = {}
        self._optimizers = first.scheduled
        self._batches: dict[Any, Any] = {}
        self._losses: list[float] = []
        self._gradients = {w: w.grad for w in first.weights if w.grad is not None}
        self._is_scheduling = self._is_thorough = self._is_last_epoch = False
        self._began, self._spent, self._stack = time.process_time(), 0.0, ExitStack()

    @property
    def steps(self) -> int:
        return self._first.rates.steps

    @property
    def steps_taken(self) -> int:
        """Without those that it skipped."""
        return STEPS + len(self._losses)

    @property
    def loss_drifts(self) -> bool:
        """Whether the loss moved, although neither the model nor the batch did."""
        tenth = len(self._losses) // 10
        if tenth < 2 or self._source not in self._batches or len(self._watcher.trained_on) > 1:
            return False
        early, late = self._losses[1 : tenth + 1], self._losses[-tenth:]
        before, after = statistics.median(early), statistics.median(late)
        noise = statistics.median(abs(loss - after) for loss in late)
        return abs(after - before) > max(4 * noise, 0.05 * abs(after))

    def begin(self, seconds: float, *, thorough: bool) -> None:
        """After half of those seconds of CPU time, only each epoch's first steps are taken."""
        watcher, self.seconds, self._is_thorough = self._watcher, seconds, thorough
        watcher.handler = self
        # A gradient with respect to the inputs needs the real model.
        size = 0 if watcher.differentiates else _CACHED_OUTPUTS
        cache = OutputCache(watcher.modules, size, when_evaluating=not thorough)
        self._stack.enter_context(cache.answering(watcher.note_call))
        self._stack.enter_context(eagerly())
        self.loops[0].frame.f_trace = self._trace_loop
        sys.settrace(self._trace_call)

    def on_backward(self, loss: Tensor, real: Real) -> None:
        for weight, gradient in self._gradients.items():  # the script may look at them
            if weight.grad is None:
                weight.grad = gradient
        if len(self._losses) + STEPS == len(self._first.rates.highest):  # a step's first
            self._losses.append(float(loss.detach().sum()))

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        result, first = closure() if closure else None, self._first
        self.error = None  # the script has caught it
        if optimizer is first.optimizers[0]:
            if self._is_last_epoch or not first.rates.note_if_steady(groups_of(self._optimizers)):
                self._end(is_cut_short=True)
            self.ends_on_evaluation = False
            self._note_changes(optimizer)
            if RANKS.count == 1 or len(first.rates.highest) % _STEPS_BETWEEN_LOOKS == 0:
                self._check_time()
        elif optimizer in self._optimizers and optimizer not in first.optimizers:
            first.optimizers.append(optimizer)
            first.quirks[OWN_LOSSES] = None
        elif optimizer not in first.optimizers:
            self.has_second_phase = True
            self._end()
        return result

    def on_clip(self, parameters: Any, norm: float, order: float, real: Real) -> Tensor:
        return torch.ones(())

    def on_zero_grad(self, real: Real) -> None:
        pass

    def on_call(self, module: nn.Module) -> None:
        self.ends_on_evaluation = not (module.training and torch.is_grad_enabled())
        if torch.is_grad_enabled() and module in self._began_training:
            self._modes[module] = module.training or self._modes.get(module, False)
        if RANKS.count == 1 and not self._is_thorough:  # others may not be evaluating
            self._check_time()

    def on_fetch(self, source: Any, position: int, real: Real) -> Any:
        length = length_of(source)
        is_training = torch.is_grad_enabled() and length == length_of(self._source)
        if is_training and type(source) is type(self._source) and self._spent > self.seconds / 2:
            self._skip_rest_of_epoch(position)
        is_wrapped = isinstance(source, Sampler) or source is not plain_loader(source)
        if length is None or is_wrapped or self._is_thorough:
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
        if not self._is_scheduling and not self._is_last_epoch:  # one scheduler may step others
            self.scheduled.setdefault(scheduler, []).append(self.steps)
        before, self._is_scheduling = self._is_scheduling, True
        try:
            real()
        finally:
            self._is_scheduling = before

    def _skip_rest_of_epoch(self, position: int) -> None:
        """A schedule that counts steps would be misread, so then only the first epoch is cut."""
        taken, ahead = divmod(position, self._batches_in_step)
        if not self.epoch or ahead or not STEPS <= taken < self.epoch - STEPS:
            return
        rates, epochs = self._first.rates, self.steps // self.epoch
        is_by_steps = any(len(calls) > epochs + 1 for calls in self.scheduled.values())
        if not self.has_skipped:
            if is_by_steps or extrapolation.schedule_function(self._body.variables, rates):
                if epochs:
                    self.epoch, self.looped = None, self._by_ranges()
                    return
                self._is_last_epoch = True
            self.looped = self._by_ranges()
        self.has_skipped = True
        if not self._is_last_epoch:
            rates.skip(self.epoch - taken)
        raise StopIteration

    def _by_ranges(self) -> int | None:
        return self.looped or extrapolation.steps_of_loops(self.loops, self.steps, self.epoch)

    def _note_changes(self, optimizer: Optimizer) -> None:
        if not self.unfreezes_at and not _trained_by(optimizer) <= self._trained:
            self.unfreezes_at = self.steps
        for module, was_training in self._modes.items():
            if not was_training:
                self.left_in_eval.setdefault(module, self.steps)
        self._modes = {}

    def _check_time(self) -> None:
        self._spent = max(RANKS.gather(time.process_time() - self._began))
        if self._spent > self.seconds * (1 + self._is_thorough):
            self._end(is_cut_short=True)

    def _trace_call(self, frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if code is self._samplers.code:
            self._watcher.fetch(self._samplers.called_in(frame), 0, lambda: None)
        elif code is self._body.frame.f_code and not self.changes_data:
            given = frame.f_locals.items()
            data = ((name, value) for name, value in given if hasattr(type(value), "__len__"))
            self.changes_data = any(value is not self._body.names.get(name) for name, value in data)

    def _trace_loop(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Python calls this at each line of the outermost loop's frame."""
        node = self.loops[0].node
        if event == "exception":
            is_over = isinstance(argument[1], StopIteration) and not argument[2]
            self.error = self.error if is_over else argument[1].with_traceback(argument[2])
        elif event == "return":
            has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
            self._end(error=None if has_returned else self.error)
        elif not node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0):
            is_raised = self.error is not None and sys.exc_info()[1] is self.error
            # On the way out of a `with`, an exception does not show yet.
            if is_raised or self.error is None or frame.f_lineno > node.lineno:
                self._end(error=self.error if is_raised else None)
        return self._trace_loop

    def _end(self, *, error: BaseException | None = None, is_cut_short: bool = False) -> None:
        """It never returns: `then` takes the probe's calls for good."""
        sys.settrace(None)
        self._stack.close()
        self._gradients.clear()
        is_our_doing = self.has_skipped and isinstance(error, StopIteration | AssertionError)
        is_exit = isinstance(error, SystemExit) and not error.code
        self.error = None if is_our_doing or is_exit else error
        # A run of one epoch ends by itself when that is cut, but its steps were not all counted.
        self.is_cut_short = is_cut_short or is_our_doing or self._is_last_epoch
        self.looped = self._by_ranges()
        sys.call_tracing(self._then, ())  # or torch would compile nothing


def _trained_by(optimizer: Optimizer) -> set[int]:
    return {id(weight) for weight in weights_of(optimizer) if weight.requires_grad}
