"""One optimizer step under the flags, once its gradients are ready."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from torch import Tensor
from torch.optim import Optimizer

from .. import channel
from ..layers.monitor import LayerMonitor
from .flags import Flags, causes, stop
from .gradients import Gradients, GrowingBatch
from .groups import Override, may_ignore_rate, refuse_rate
from .guard import FACTOR, Guard
from .recording import LOSS, RATE, Record
from .schedule import Schedule, steps_before
from .snapshot import model_of

_MOST_RECORDED_OPTIMIZERS = 8


class Stepper:
    """The run's next step begins when an optimizer comes that has already taken this one."""

    def __init__(self, flags: Flags, first: Optimizer, made: Mapping[Optimizer, list[float]]):
        start = steps_before(first, flags)
        self._flags, self._step, self._record = flags, start - 1, Record(relative=not start)
        self._schedule = Schedule(flags, first, made, start) if flags.sets_rate else None
        factor = first.param_groups[0].get(FACTOR, 1)
        self._guard = Guard(self._record, factor) if flags.guard else None
        decays = [g.get("weight_decay") for each in [first, *made] for g in each.param_groups]
        self._own_decay = max((float(d) for d in decays if d is not None), default=None)
        if flags.weight_decay is not None and self._own_decay is None:
            stop(f"The {type(first).__name__} optimizer has no weight decay. Leave the flag out.")
        self._turn = WeakSet[Optimizer]()
        #: Each one's steps so far, and those that are known to use the rate that they are given.
        self._taken, self._trusted = WeakKeyDictionary[Optimizer, int](), WeakSet[Optimizer]()
        self._batches = WeakKeyDictionary[Optimizer, GrowingBatch]()
        self._override: Override | None = None
        self._monitors = 0
        channel.stepped()

    def count(self, optimizer: Optimizer, loss: Tensor | None, scaler: Any) -> None:
        if is_new := optimizer not in self._taken:
            self._meet(optimizer)
        if optimizer in self._turn or not self._turn:
            self._turn.clear()
            self._step += 1
            if loss is not None:
                self._record.log(self._step, {LOSS: loss})
            if self._guard:
                self._guard.begin_step(self._step, loss, scaler)
        elif self._guard and loss is not None and not is_new:  # each has a loss of its own
            self._guard.is_lenient = True
        self._turn.add(optimizer)

    def prepare(self, optimizer: Optimizer) -> bool:
        """Gives whether to take the step."""
        flags, guard = self._flags, self._guard
        own = [group.get("lr") for group in optimizer.param_groups]
        if any(rate is None for rate in own) and self._schedule:
            refuse_rate(optimizer)
        rates, share = [rate or 0 for rate in own], 1.0
        if self._schedule:
            rates, share = self._schedule.rates(optimizer, [*map(float, rates)], self._step)
        if guard or flags.clip or flags.grow_batch:
            gradients = Gradients(optimizer)
            norm = gradients.norm() if gradients.of and guard else None
            if guard and norm is not None and not guard.admits(self._step, gradients, norm):
                return False
            if flags.grow_batch:
                batch = self._batches.setdefault(optimizer, GrowingBatch(flags.grow_batch))
                is_last = self._step + 1 == flags.run_steps
                rates, norm = batch.add(gradients, rates, share, is_last=is_last), None
                if not rates:
                    return False
            if flags.clip and gradients.of:
                gradients.clip(flags.clip, gradients.norm() if norm is None else norm)
        settings = {}
        if is_lowered := guard and guard.rate_factor < 1 and all(rate is not None for rate in own):
            rates = [float(rate) * guard.rate_factor for rate in rates]
        if self._schedule or is_lowered:
            settings["lr"] = rates
        if flags.weight_decay is not None:
            settings["weight_decay"] = self._weight_decays(optimizer, flags.weight_decay)
        if settings:
            self._override = Override(optimizer, settings, spy=self._is_suspect(optimizer))
        if (place := len(self._turn)) <= _MOST_RECORDED_OPTIMIZERS and own[0] is not None:
            rate = rates[0].clone() if isinstance(rates[0], Tensor) else max(rates)
            self._record.log(self._step, {RATE if place == 1 else f"{RATE} {place}": rate})
        return True

    def trust(self, optimizer: Optimizer) -> None:
        """The step under way was handed to this one."""
        if not may_ignore_rate(optimizer):
            self._trusted |= self._turn

    def finish(self, optimizer: Optimizer, has_ended: bool) -> None:
        override, self._override = self._override, None
        if override:
            override.undo()
        if self._schedule:
            optimizer.param_groups[0].update(self._schedule.saved(self._step))
        if self._guard and self._guard.rate_factor < 1:
            optimizer.param_groups[0][FACTOR] = self._guard.rate_factor
        if override and has_ended:
            if override.has_used_rate:
                self._trusted.add(optimizer)
            elif self._is_suspect(optimizer) and Gradients(optimizer).of:
                refuse_rate(optimizer)
            self._taken[optimizer] += 1

    def close(self) -> None:
        if self._guard:
            with suppress(RuntimeError):  # the device may be what ended the process
                self._guard.report_skips()
        has_failed = causes or hasattr(sys, "last_value")  # which an uncaught exception sets
        if self._schedule and not has_failed:
            self._schedule.finish(self._step + 1)

    def _meet(self, optimizer: Optimizer) -> None:
        self._taken[optimizer] = 0
        if self._guard:
            self._guard.add(optimizer)
        may_watch = self._flags.watch and self._monitors < _MOST_RECORDED_OPTIMIZERS
        if may_watch and channel.is_reporting() and (model := model_of(optimizer)) is not None:
            self._monitors += 1
            stage = {"stage": "monitor" if self._monitors == 1 else f"monitor {self._monitors}"}
            step = self._step + (not self._turn)
            LayerMonitor(model, [optimizer], lambda e: self._record.event(e | stage), step=step)

    def _is_suspect(self, optimizer: Optimizer) -> bool:
        """Its first step says little: some read the rate only to set themselves up."""
        is_open = self._schedule and self._taken[optimizer] and optimizer not in self._trusted
        return bool(is_open) and may_ignore_rate(optimizer)

    def _weight_decays(self, optimizer: Optimizer, decay: float) -> list[float]:
        """Groups keep their ratio, so those that are exempt stay exempt."""
        own = [float(group.get("weight_decay") or 0) for group in optimizer.param_groups]
        self._own_decay = highest = max(self._own_decay or 0, *own)
        return [decay * (each / highest if highest else 1) for each in own]
