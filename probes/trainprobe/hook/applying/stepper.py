"""Applying the flags to one optimizer step, once its gradients are ready."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from torch import Tensor
from torch.optim import Optimizer

from .. import channel
from ..layers.monitor import LayerMonitor
from .flags import ExecFlags, stop, stop_causes
from .gradients import Gradients, GrowingBatch, require_same_norm_on_all_ranks
from .groups import GroupOverride, may_ignore_lr, refuse_lr
from .guard import LR_FACTOR_KEY, Guard
from .recording import LOSS_METRIC, LR_METRIC, StepLog
from .schedule import AppliedSchedule, steps_before
from .snapshot import model_of

_MAX_RECORDED_OPTIMIZERS = 8


class Stepper:
    """For each optimizer step, call `count`, then `prepare`, and after the step `finish`.

    Optimizers that step one after another share one step of the run. The next begins when one of
    them steps again.
    """

    def __init__(
        self, flags: ExecFlags, first: Optimizer, initial_lrs: Mapping[Optimizer, list[float]]
    ):
        start = steps_before(first, flags)
        self._flags, self._step, self._log = flags, start - 1, StepLog(relative=not start)
        self._schedule = (
            AppliedSchedule(flags, first, initial_lrs, start) if flags.sets_lr else None
        )
        factor = first.param_groups[0].get(LR_FACTOR_KEY, 1)
        self._guard = Guard(self._log, factor) if flags.guard else None
        decays = [
            g.get("weight_decay") for each in [first, *initial_lrs] for g in each.param_groups
        ]
        self._script_decay = max((float(d) for d in decays if d is not None), default=None)
        if flags.weight_decay is not None and self._script_decay is None:
            stop(f"The {type(first).__name__} optimizer has no weight decay. Leave the flag out.")
        #: The optimizers that have stepped in the current step of the run.
        self._stepped = WeakSet[Optimizer]()
        self._step_counts = WeakKeyDictionary[Optimizer, int]()
        #: The optimizers that are known to use the learning rate that they are given.
        self._trusted = WeakSet[Optimizer]()
        self._batches = WeakKeyDictionary[Optimizer, GrowingBatch]()
        self._override: GroupOverride | None = None
        self._monitors, self._has_clipped = 0, False
        channel.report_step()

    def count(self, optimizer: Optimizer, loss: Tensor | None, scaler: Any) -> None:
        """Count the optimizer's step, and record the loss if it begins a new step of the run."""
        if is_new := optimizer not in self._step_counts:
            self._add_optimizer(optimizer)
        if optimizer in self._stepped or not self._stepped:
            self._stepped.clear()
            self._step += 1
            if loss is not None:
                self._log.log(self._step, {LOSS_METRIC: loss})
            if self._guard:
                self._guard.begin_step(self._step, loss, scaler)
        elif self._guard and loss is not None and not is_new:  # each has a loss of its own
            self._guard.is_lenient = True
        self._stepped.add(optimizer)

    def prepare(self, optimizer: Optimizer) -> bool:
        """Put the flags' settings in place, and return whether to take the step."""
        flags, guard = self._flags, self._guard
        script_lrs = [group.get("lr") for group in optimizer.param_groups]
        if any(lr is None for lr in script_lrs) and self._schedule:
            refuse_lr(optimizer)
        lrs, share = [lr or 0 for lr in script_lrs], 1.0
        if self._schedule:
            lrs, share = self._schedule.lrs(optimizer, [*map(float, lrs)], self._step)
        if guard or flags.clip or flags.grow_batch:
            gradients = Gradients(optimizer)
            norm = gradients.norm() if gradients.by_weight and guard else None
            if guard and norm is not None and not guard.admits(self._step, gradients, norm):
                return False
            if flags.grow_batch:
                batch = self._batches.setdefault(optimizer, GrowingBatch(flags.grow_batch))
                is_last = self._step + 1 == flags.run_steps
                lrs, norm = batch.add(gradients, lrs, share, is_last=is_last), None
                if not lrs:
                    return False
            if flags.clip and gradients.by_weight:
                norm = gradients.norm() if norm is None else norm
                gradients.clip(flags.clip, norm)
                if not self._has_clipped:
                    self._has_clipped = True
                    require_same_norm_on_all_ranks(norm)
        settings = {}
        if is_lowered := guard and guard.lr_factor < 1 and all(lr is not None for lr in script_lrs):
            lrs = [float(lr) * guard.lr_factor for lr in lrs]
        if self._schedule or is_lowered:
            settings["lr"] = lrs
        if flags.weight_decay is not None:
            settings["weight_decay"] = self._weight_decays(optimizer, flags.weight_decay)
        if settings:
            self._override = GroupOverride(
                optimizer, settings, track_reads=self._needs_lr_check(optimizer)
            )
        if (place := len(self._stepped)) <= _MAX_RECORDED_OPTIMIZERS and script_lrs[0] is not None:
            lr = lrs[0].clone() if isinstance(lrs[0], Tensor) else max(lrs)
            self._log.log(self._step, {LR_METRIC if place == 1 else f"{LR_METRIC} {place}": lr})
        return True

    def trust(self, optimizer: Optimizer) -> None:
        """Record that the current step was delegated to this inner optimizer."""
        if not may_ignore_lr(optimizer):
            self._trusted |= self._stepped

    def finish(self, optimizer: Optimizer, has_ended: bool) -> None:
        """Restore the script's settings, and store what a resume needs in the optimizer."""
        override, self._override = self._override, None
        if override:
            override.undo()
        if self._schedule:
            optimizer.param_groups[0].update(self._schedule.saved(self._step))
        if self._guard and self._guard.lr_factor < 1:
            optimizer.param_groups[0][LR_FACTOR_KEY] = self._guard.lr_factor
        if override and has_ended:
            if override.has_used_lr:
                self._trusted.add(optimizer)
            elif self._needs_lr_check(optimizer) and Gradients(optimizer).by_weight:
                refuse_lr(optimizer)
            self._step_counts[optimizer] += 1

    def close(self) -> None:
        if self._guard:
            with suppress(RuntimeError):  # the device may be what ended the process
                self._guard.report_skips()
        has_failed = stop_causes or hasattr(sys, "last_value")  # which an uncaught exception sets
        if self._schedule and not has_failed:
            self._schedule.finish(self._step + 1)

    def _add_optimizer(self, optimizer: Optimizer) -> None:
        self._step_counts[optimizer] = 0
        if self._guard:
            self._guard.add(optimizer)
        may_watch = self._flags.watch and self._monitors < _MAX_RECORDED_OPTIMIZERS
        if may_watch and channel.is_reporting() and (model := model_of(optimizer)) is not None:
            self._monitors += 1
            stage = {"stage": "monitor" if self._monitors == 1 else f"monitor {self._monitors}"}
            step = self._step + (not self._stepped)
            LayerMonitor(model, [optimizer], lambda e: self._log.event(e | stage), step=step)

    def _needs_lr_check(self, optimizer: Optimizer) -> bool:
        """Return whether to check that the optimizer reads its learning rate in this step.

        The first step proves nothing, since some optimizers read it only to initialize themselves.
        """
        is_unproven = (
            self._schedule and self._step_counts[optimizer] and optimizer not in self._trusted
        )
        return bool(is_unproven) and may_ignore_lr(optimizer)

    def _weight_decays(self, optimizer: Optimizer, decay: float) -> list[float]:
        """Return each group's weight decay. Groups keep their ratios, so exempt ones stay so."""
        decays = [float(group.get("weight_decay") or 0) for group in optimizer.param_groups]
        self._script_decay = highest = max(self._script_decay or 0, *decays)
        return [decay * (each / highest if highest else 1) for each in decays]
