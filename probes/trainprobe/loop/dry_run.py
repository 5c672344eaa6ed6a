"""Running a loop to its end without training, to learn its length and learning rate schedule.

The model's outputs come from a cache, each loader repeats one batch, and `backward` does nothing. A
trace function on the outermost loop's frame detects the end of the loop.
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

from trainprobe.engine.data import loaders
from trainprobe.engine.optional import eagerly
from trainprobe.engine.ranks import RANKS
from trainprobe.loop import extrapolation
from trainprobe.loop.batch_functions import BatchFunctions
from trainprobe.loop.batches import BatchFunction, last_batch, length_of
from trainprobe.loop.body import LoopBody
from trainprobe.loop.first_steps import SEPARATE_LOSSES, FirstSteps, groups_of, weights_of
from trainprobe.loop.output_cache import OutputCache
from trainprobe.loop.real_run import FIRST_STEPS
from trainprobe.loop.watcher import LoopHandler, RealCall, Watcher
from trainprobe.tracebacks import is_user_file

_CACHED_OUTPUTS = 16
#: With several ranks, checking the time takes a round trip to the probe.
_STEPS_BETWEEN_TIME_CHECKS = 8


class DryRun(LoopHandler):
    """Takes over after the first steps, and adds to their recorded schedule.

    `on_end` is called when the loop ends, before the first line after it runs.
    """

    def __init__(
        self,
        watcher: Watcher,
        first: FirstSteps,
        body: LoopBody,
        batch_functions: BatchFunctions,
        on_end: Callable[[], None],
    ) -> None:
        self.loops = first.loops
        users_loops = [loop for loop in self.loops if is_user_file(loop.frame.f_code.co_filename)]
        del self.loops[: self.loops.index(users_loops[0]) if users_loops else 0]
        length = length_of(first.source) or math.inf
        #: The optimizer steps in an epoch, if that is known.
        self.epoch_steps = math.ceil(length / first.batches_in_step) if length < math.inf else None
        #: The run's optimizer steps, as estimated from the ranges of its loops.
        self.steps_by_ranges: int | None = None
        #: What the script raised in its loop.
        self.error: BaseException | None = None
        #: Whether it was stopped before the loop's end.
        self.is_cut_short = False
        #: Whether it skipped the rest of an epoch, to save time.
        self.has_skipped = False
        #: Whether the script went on to a new optimizer.
        self.has_second_phase = False
        #: Whether the script uses ReduceLROnPlateau.
        self.has_plateau = False
        #: Whether the model's last call was an evaluation, as it is when a run stops early.
        self.ends_on_evaluation = False
        #: Whether the function that holds the loop is later called with other data.
        self.changes_data = False
        #: The steps after which each scheduler was stepped.
        self.scheduler_steps: dict[LRScheduler, list[int]] = {}
        #: The first step that trains weights which were frozen, or in no optimizer, at the start.
        self.unfreezes_at: int | None = None
        #: For each module that began in training mode, the first step that trained it in eval mode.
        self.left_in_eval: dict[nn.Module, int] = {}
        self._watcher, self._first, self._on_end = watcher, first, on_end
        self._body, self._batch_functions = body, batch_functions
        self._source, self._batches_in_step = first.source, first.batches_in_step
        self._trained = _trained_by(first.optimizers[0])
        self._began_training = {module for module in watcher.modules if module.training}
        #: For each module that ran with gradients in this step, whether it did so in training mode.
        self._modes: dict[nn.Module, bool] = {}
        self._optimizers = first.all_optimizers
        self._batches: dict[Any, Any] = {}
        self._losses: list[float] = []
        self._gradients = {w: w.grad for w in first.weights if w.grad is not None}
        self._is_scheduling = self._is_thorough = self._is_last_epoch = False
        self._began, self._spent, self._stack = time.process_time(), 0.0, ExitStack()

    @property
    def steps(self) -> int:
        return self._first.schedule.steps

    @property
    def steps_taken(self) -> int:
        """The steps that were really run, without the skipped ones."""
        return FIRST_STEPS + len(self._losses)

    @property
    def loss_drifts(self) -> bool:
        """Whether the loss changed, although neither the model's output nor the batch did."""
        tenth = len(self._losses) // 10
        if tenth < 2 or self._source not in self._batches or len(self._watcher.trained_on) > 1:
            return False
        early, late = self._losses[1 : tenth + 1], self._losses[-tenth:]
        before, after = statistics.median(early), statistics.median(late)
        noise = statistics.median(abs(loss - after) for loss in late)
        return abs(after - before) > max(4 * noise, 0.05 * abs(after))

    def begin(self, seconds: float, *, thorough: bool) -> None:
        """Start the dry run, with a budget of `seconds` of CPU time.

        After half of the budget, only the first steps of each epoch are run. A `thorough` dry run
        loads every batch, evaluates the real model, and gets twice the budget.
        """
        watcher, self.seconds, self._is_thorough = self._watcher, seconds, thorough
        watcher.handler = self
        # A gradient with respect to the inputs needs the real model.
        size = 0 if watcher.differentiates else _CACHED_OUTPUTS
        cache = OutputCache(watcher.modules, size, when_evaluating=not thorough)
        self._stack.enter_context(cache.installed(watcher.record_call))
        self._stack.enter_context(eagerly())
        self.loops[0].frame.f_trace = self._trace_loop
        sys.settrace(self._trace_call)

    def on_backward(self, loss: Tensor, real: RealCall) -> None:
        for weight, gradient in self._gradients.items():  # the script may look at them
            if weight.grad is None:
                weight.grad = gradient
        if self.steps_taken == len(self._first.schedule.highest):  # a step's first backward
            self._losses.append(float(loss.detach().sum()))

    def on_step(self, optimizer: Optimizer, closure: RealCall | None, real: RealCall) -> Any:
        result, first = closure() if closure else None, self._first
        self.error = None  # the script has caught it
        if optimizer is first.optimizers[0]:
            groups = groups_of(self._optimizers)
            if self._is_last_epoch or not first.schedule.try_record(groups):
                self._end(is_cut_short=True)
            self.ends_on_evaluation = False
            self._record_changes(optimizer)
            if RANKS.count == 1 or len(first.schedule.highest) % _STEPS_BETWEEN_TIME_CHECKS == 0:
                self._check_time()
        elif optimizer in self._optimizers and optimizer not in first.optimizers:
            first.optimizers.append(optimizer)
            first.quirks[SEPARATE_LOSSES] = None
        elif optimizer not in first.optimizers:
            self.has_second_phase = True
            self._end()
        return result

    def on_clip(self, parameters: Any, norm: float, order: float, real: RealCall) -> Tensor:
        return torch.ones(())

    def on_zero_grad(self, real: RealCall) -> None:
        pass

    def on_call(self, module: nn.Module) -> None:
        self.ends_on_evaluation = not (module.training and torch.is_grad_enabled())
        if torch.is_grad_enabled() and module in self._began_training:
            self._modes[module] = module.training or self._modes.get(module, False)
        if RANKS.count == 1 and not self._is_thorough:  # other ranks may not be evaluating
            self._check_time()

    def on_fetch(self, source: Any, position: int, real: RealCall) -> Any:
        length = length_of(source)
        is_training = torch.is_grad_enabled() and length == length_of(self._source)
        if is_training and type(source) is type(self._source) and self._spent > self.seconds / 2:
            self._skip_rest_of_epoch(position)
        is_wrapped = isinstance(source, BatchFunction) or source is not loaders.unwrap(source)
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

    def on_schedule(self, scheduler: LRScheduler, real: RealCall) -> None:
        if isinstance(scheduler, ReduceLROnPlateau):
            self.has_plateau = True
            return
        if not self._is_scheduling and not self._is_last_epoch:  # one scheduler may step others
            self.scheduler_steps.setdefault(scheduler, []).append(self.steps)
        before, self._is_scheduling = self._is_scheduling, True
        try:
            real()
        finally:
            self._is_scheduling = before

    def _skip_rest_of_epoch(self, position: int) -> None:
        """End this epoch early by raising `StopIteration`, if it is safe to do so here.

        Skipping would distort a schedule that counts steps. With one, only the first epoch is cut,
        to see what happens at its end, and the dry run stops at the next step.
        """
        taken, batches_into_step = divmod(position, self._batches_in_step)
        if not self.epoch_steps or batches_into_step:
            return
        if not FIRST_STEPS <= taken < self.epoch_steps - FIRST_STEPS:
            return
        schedule, epochs = self._first.schedule, self.steps // self.epoch_steps
        is_by_steps = any(len(calls) > epochs + 1 for calls in self.scheduler_steps.values())
        if not self.has_skipped:
            if is_by_steps or extrapolation.schedule_function(self._body.variables, schedule):
                if epochs:
                    self.epoch_steps, self.steps_by_ranges = None, self._estimate_from_ranges()
                    return
                self._is_last_epoch = True
            self.steps_by_ranges = self._estimate_from_ranges()
        self.has_skipped = True
        if not self._is_last_epoch:
            schedule.skip(self.epoch_steps - taken)
        raise StopIteration

    def _estimate_from_ranges(self) -> int | None:
        return self.steps_by_ranges or extrapolation.steps_of_loops(
            self.loops, self.steps, self.epoch_steps
        )

    def _record_changes(self, optimizer: Optimizer) -> None:
        """Record weights that have been unfrozen, and modules that are left in evaluation mode."""
        if not self.unfreezes_at and not _trained_by(optimizer) <= self._trained:
            self.unfreezes_at = self.steps
        for module, was_training in self._modes.items():
            if not was_training:
                self.left_in_eval.setdefault(module, self.steps)
        self._modes = {}

    def _check_time(self) -> None:
        self._spent = max(RANKS.gather(time.process_time() - self._began))
        if self._spent > self.seconds * (2 if self._is_thorough else 1):
            self._end(is_cut_short=True)

    def _trace_call(self, frame: FrameType, event: str, _: Any) -> None:
        """Python calls this at each function call. It notices batch functions, and new data."""
        code = frame.f_code
        if code is self._batch_functions.code:
            self._watcher.fetch(self._batch_functions.called_in(frame), 0, lambda: None)
        elif code is self._body.frame.f_code and not self.changes_data:
            given = frame.f_locals.items()
            data = ((name, value) for name, value in given if hasattr(type(value), "__len__"))
            self.changes_data = any(value is not self._body.names.get(name) for name, value in data)

    def _trace_loop(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Python calls this at each line of the outermost loop's frame. It detects the end."""
        node = self.loops[0].node
        if event == "exception":
            is_over = isinstance(argument[1], StopIteration) and not argument[2]
            self.error = self.error if is_over else argument[1].with_traceback(argument[2])
        elif event == "return":
            has_returned = dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
            self._end(error=None if has_returned else self.error)
        elif not node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0):
            is_raised = self.error is not None and sys.exc_info()[1] is self.error
            # While an exception is leaving a `with` block, `sys.exc_info` does not show it yet.
            if is_raised or self.error is None or frame.f_lineno > node.lineno:
                self._end(error=self.error if is_raised else None)
        return self._trace_loop

    def _end(self, *, error: BaseException | None = None, is_cut_short: bool = False) -> None:
        """End the dry run. This never returns, because `on_end` goes on to serve the probe."""
        sys.settrace(None)
        self._stack.close()
        self._gradients.clear()
        is_due_to_skip = self.has_skipped and isinstance(error, StopIteration | AssertionError)
        is_exit = isinstance(error, SystemExit) and not error.code
        self.error = None if is_due_to_skip or is_exit else error
        # A run of one epoch ends when that epoch is cut, although not all its steps were counted.
        self.is_cut_short = is_cut_short or is_due_to_skip or self._is_last_epoch
        self.steps_by_ranges = self._estimate_from_ranges()
        sys.call_tracing(self._on_end, ())  # torch.compile does nothing inside a trace function


def _trained_by(optimizer: Optimizer) -> set[int]:
    return {id(weight) for weight in weights_of(optimizer) if weight.requires_grad}
