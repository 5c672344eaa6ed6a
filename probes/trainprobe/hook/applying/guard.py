"""`--guard`: skip a step whose gradients are broken, and roll back after a loss spike.

Losses and gradient norms stay on the device, and are read once per window of steps. The ranks then
average them, so that all make the same decision.

The guard holds up to two copies of the training state. A new copy is the candidate. Once the loss
has stayed healthy for a while, it becomes the good copy, to which a rollback returns.
"""

import math
import time
from collections import Counter
from statistics import median
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, distributed
from torch.optim import Optimizer

from ..tensors import to_host
from .flags import stop
from .gradients import Gradients
from .loss_history import LossHistory
from .recording import StepLog, warn
from .snapshot import TrainingState

#: A key in the first parameter group, so that a lowered learning rate survives a resume.
LR_FACTOR_KEY = "trainprobe_rate_factor"
# The steps between two readings of the losses.
_WINDOW = 10
# The steps for which a loss may stay high, and after which a candidate becomes the good copy.
_PATIENCE = 30
# A second spike within this many steps of a rollback halves the learning rate.
_RELAPSE_STEPS = 500
_MAX_ROLLBACKS = 5
# A gradient this many times the highest median of any window would stall Adam for thousands of
# steps, by inflating its second moment.
_OUTLIER, _STEPS_BEFORE_OUTLIERS = 100, 50
# A loss that also rises in healthy training, as a GAN's does, must pass this many margins.
_LENIENCE = 20
# The share of the run's time that copying the state may take.
_COPYING_SHARE = 0.005


class _RestorePoint(NamedTuple):
    step: int
    state: Any
    history: LossHistory


class Guard:
    def __init__(self, log: StepLog, lr_factor: float) -> None:
        self.lr_factor, self.is_lenient = lr_factor, False
        self._log, self._counts = log, Counter[str]()
        self._optimizers = WeakKeyDictionary[Optimizer, None]()
        self._losses: list[Tensor | None] = []
        self._norms: list[tuple[int, Tensor]] = []
        self._state: TrainingState | None = None
        self._rollbacks, self._relapse_until = 0, -1
        #: The step after a rollback is skipped, since its gradients are of the discarded weights.
        self._stale_step = -1
        self._copy_due = 0.0
        #: Where to draw a mark on the loss chart, while there is no history yet.
        self._first_loss = math.nan
        self._reset()

    def begin_step(self, step: int, loss: Tensor | None, scaler: Any) -> None:
        if self._state is None:
            self._state = TrainingState(self._optimizers, scaler)
            self._good = _RestorePoint(step, self._state.save(), self._history)
            self._first_step = step
        elif len(self._losses) == _WINDOW:
            self._check_window(self._state, step)
        if step != self._stale_step:
            self._losses.append(loss)

    def add(self, optimizer: Optimizer) -> None:
        """Guard another optimizer. It may train another model on another loss, so start again."""
        self._optimizers[optimizer], self._state = None, None
        self._reset()

    def admits(self, step: int, gradients: Gradients, norm: Tensor) -> bool:
        """Return whether to take this step.

        On a GPU, reading the norm would wait for the device. So there the step is always taken,
        with the gradients zeroed if they are broken.
        """
        if step == self._stale_step:
            return False
        self._norms.append((step, norm))
        if _is_free_to_read(norm):
            return float(norm) < self._max_norm
        gradients.zero_if(~(norm < self._max_norm))
        return True

    def report_skips(self) -> list[float]:
        """Report the steps of this window that were skipped, and return its gradient norms."""
        steps, values = [step for step, _ in self._norms], to_host([n for _, n in self._norms])
        self._norms = []
        for step, norm in zip(steps, values, strict=True):
            if not norm < self._max_norm:
                why = f"over {_OUTLIER} times the usual size" if norm < math.inf else "not finite"
                self._report(step, "skipped", f"Step {step:,} was skipped: its gradient was {why}.")
        return values

    def _reset(self) -> None:
        self._history, self._losses = LossHistory(), []
        self._good = _RestorePoint(0, None, self._history)
        self._candidate: _RestorePoint | None = None
        self._spare: Any = None
        self._highest_median_norm, self._max_norm, self._first_step = 0.0, math.inf, 0
        self._high_steps, self._has_recovered = 0, True

    def _check_window(self, state: TrainingState, step: int) -> None:
        """Read the window's losses and norms, and act on them."""
        if step == self._first_step + _WINDOW:  # by now the optimizer has its state
            state.check_memory(copies=2)
        devices = [each.device for each in self._losses if each is not None]
        devices += [norm.device for _, norm in self._norms]
        read = iter(to_host([each for each in self._losses if each is not None]))
        local_losses = [0.0 if each is None else next(read) for each in self._losses]
        self._first_loss = next(filter(math.isfinite, local_losses), math.nan)
        norms, self._losses = self.report_skips(), []
        if state.repair_buffers(self._good.state):
            what = "a buffer, such as a BatchNorm's variance, was no longer finite"
            self._report(step, "repaired", f"By step {step:,}, {what}. It was restored.")
        is_stuck = 2 * sum(not norm < math.inf for norm in norms) > len(norms)
        votes = [float(is_stuck), float(time.monotonic() < self._copy_due)]
        *losses, stuck, too_early = _mean_over_ranks([*local_losses, *votes], devices)
        losses = [loss if math.isfinite(loss) else math.inf for loss in losses]
        if not self._history.recent:
            self._history = self._history.with_losses([x for x in losses if x < math.inf][:1])
        level, margin = self._history.level, self._history.margin
        if step == self._stale_step + _WINDOW + 1:  # the first loss is the restored weights'
            self._has_recovered = losses[0] <= level + margin / 2
        loss = math.inf if stuck else median(losses)
        if loss <= level + margin * (_LENIENCE if self.is_lenient else 1):
            self._record_healthy(state, step, losses, norms, may_copy=not too_early)
            return
        self._high_steps += _WINDOW
        if self._candidate:
            self._spare, self._candidate = self._candidate.state, None
        # If the restored weights did no better, the cause is a run of bad batches, so wait longer
        # for it to end.
        if self._high_steps >= _PATIENCE * (1 if self._has_recovered else 2**self._rollbacks):
            self._handle_spike(state, step, loss)

    def _record_healthy(
        self,
        state: TrainingState,
        step: int,
        losses: list[float],
        norms: list[float],
        may_copy: bool,
    ) -> None:
        """Add a healthy window to the history, and promote or make a candidate if it is time."""
        self._history = self._history.with_losses(losses)
        self._high_steps, self._has_recovered = 0, True
        finite = [norm for norm in norms if norm < math.inf] or [0]
        self._highest_median_norm = max(self._highest_median_norm, median(finite))
        if self._highest_median_norm and step >= self._first_step + _STEPS_BEFORE_OUTLIERS:
            self._max_norm = _OUTLIER * self._highest_median_norm
        if self._candidate and step >= self._candidate.step + _PATIENCE:
            self._spare, self._good, self._candidate = self._good.state, self._candidate, None
        if may_copy and not self._candidate:
            began = time.monotonic()
            self._candidate = _RestorePoint(step, state.save(self._spare), self._history)
            self._copy_due = began + (time.monotonic() - began) / _COPYING_SHARE

    def _handle_spike(self, state: TrainingState, step: int, loss: float) -> None:
        """Roll back, or stop the run, or accept the higher loss if rolling back has not helped."""
        good, level = self._good, self._history.level
        what = f"the loss had risen from {level:.3g} to {loss:.3g}"
        what = what if loss < math.inf else "the loss or its gradient was no longer finite"
        what = f"By step {step:,}, {what}"
        if not self._has_recovered and self._rollbacks >= 2 and loss < math.inf:
            self._report(
                step,
                "accepted",
                f"{what}, and earlier weights do no better. So the data or the loss itself has "
                "changed, and training goes on from here.",
            )
            self._state, self._rollbacks, self.is_lenient = None, 0, True
            self._reset()
            return
        is_repeat = step <= self._relapse_until or not self._has_recovered
        self._rollbacks = self._rollbacks + 1 if is_repeat else 1
        state.restore(good.state)
        if self._rollbacks > _MAX_ROLLBACKS:
            self._log.mark(step, level, "stopped")
            remedy = "lower --lr, or use --clip" if self._has_recovered else "look at the batches"
            stop(
                f"The guard stopped the run. {what}, after {_MAX_ROLLBACKS} rollbacks to earlier "
                f"weights. Resume from a checkpoint of step {good.step:,} or before, and {remedy}."
            )
        message = f"{what}. Training goes on from the weights of step {good.step:,}"
        if is_repeat and self._has_recovered:
            self.lr_factor /= 2
            message += f", at {self.lr_factor:g} times the learning rate"
        self._report(step, "rolled back", message + ".")
        self._history, self._high_steps, self._stale_step = good.history, 0, step
        self._relapse_until = step + _RELAPSE_STEPS + (step - good.step)

    def _report(self, step: int, event: str, message: str) -> None:
        """Mark the event on the loss chart, and report it as a finding.

        Skips and repairs may happen in every epoch, so only the 1st, 10th, 100th and so on are
        reported.
        """
        level = self._history.level if self._history.recent else self._first_loss
        self._log.mark(step, level, event)
        count = self._counts[event] = self._counts[event] + 1
        if event not in ("skipped", "repaired") or math.log10(count).is_integer():
            again = f" The guard has now done that {count:,} times." if count > 1 else ""
            warn(_CODES[event], message + again)


_CODES = {
    "skipped": "guard_skipped_step",
    "repaired": "guard_repaired_buffers",
    "rolled back": "guard_rolled_back",
    "accepted": "guard_accepted_loss",
}


def _is_free_to_read(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _mean_over_ranks(values: list[float], devices: list[torch.device]) -> list[float]:
    if not (distributed.is_available() and distributed.is_initialized() and devices):
        return values
    total = torch.tensor(values, dtype=torch.float32, device=devices[0])
    distributed.all_reduce(total)
    return [each / distributed.get_world_size() for each in total.tolist()]
