"""`--guard`: skip a step whose gradients are broken, and go back when the loss blows up.

Losses and norms stay on the device, and are read once in each window of steps. Ranks then average
them, so that all decide alike.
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
from .blowups import Baseline
from .flags import stop
from .gradients import Gradients
from .recording import Record, warn
from .snapshot import TrainingState

#: A key of the first parameter group, so that a lowered rate outlasts a resume.
FACTOR = "trainprobe_rate_factor"
# All in steps. A loss may be high for `_PATIENCE`, and a copy is trusted after as long.
_WINDOW, _PATIENCE, _SOON = 10, 30, 500
_MOST_TRIES = 5
# A gradient this many times any window's median would silence Adam for thousands of steps.
_OUTLIER, _STEPS_BEFORE_OUTLIERS = 100, 50
# A loss that also rises in healthy training, as a GAN's does, must pass this many margins.
_LENIENCE = 20
_COPYING_SHARE = 0.005


class _Checkpoint(NamedTuple):
    step: int
    state: Any
    baseline: Baseline


class Guard:
    def __init__(self, record: Record, rate_factor: float) -> None:
        self.rate_factor, self.is_lenient = rate_factor, False
        self._record, self._counts = record, Counter[str]()
        self._optimizers = WeakKeyDictionary[Optimizer, None]()
        self._losses: list[Tensor | None] = []
        self._norms: list[tuple[int, Tensor]] = []
        self._state: TrainingState | None = None
        self._tries, self._is_soon_until = 0, -1
        #: The step that follows a rollback has gradients of the weights that were thrown away.
        self._void_step = -1
        self._copy_due = 0.0
        #: The height of a mark on the chart, while there is no baseline yet.
        self._first_loss = math.nan
        self._start_afresh()

    def begin_step(self, step: int, loss: Tensor | None, scaler: Any) -> None:
        if self._state is None:
            self._state = TrainingState(self._optimizers, scaler)
            self._good, self._began = _Checkpoint(step, self._state.save(), self._baseline), step
        elif len(self._losses) == _WINDOW:
            self._look(self._state, step)
        if step != self._void_step:
            self._losses.append(loss)

    def add(self, optimizer: Optimizer) -> None:
        """A further optimizer may train another model, on another loss."""
        self._optimizers[optimizer], self._state = None, None
        self._start_afresh()

    def admits(self, step: int, gradients: Gradients, norm: Tensor) -> bool:
        if step == self._void_step:
            return False
        self._norms.append((step, norm))
        if _is_free_to_read(norm):
            return float(norm) < self._ceiling
        gradients.zero_if(~(norm < self._ceiling))
        return True

    def report_skips(self) -> list[float]:
        """Gives the window's norms."""
        steps, values = [step for step, _ in self._norms], to_host([n for _, n in self._norms])
        self._norms = []
        for step, norm in zip(steps, values, strict=True):
            if not norm < self._ceiling:
                why = f"over {_OUTLIER} times the usual size" if norm < math.inf else "not finite"
                self._tell(step, "skipped", f"Step {step:,} was skipped: its gradient was {why}.")
        return values

    def _start_afresh(self) -> None:
        self._baseline, self._losses = Baseline(), []
        self._good = _Checkpoint(0, None, self._baseline)
        self._candidate: _Checkpoint | None = None
        self._spare: Any = None
        self._largest, self._ceiling, self._began = 0.0, math.inf, 0
        self._high_steps, self._has_come_back = 0, True

    def _look(self, state: TrainingState, step: int) -> None:
        if step == self._began + _WINDOW:  # by now the optimizer has its state
            state.check_room(copies=2)
        devices = [each.device for each in self._losses if each is not None]
        devices += [norm.device for _, norm in self._norms]
        read = iter(to_host([each for each in self._losses if each is not None]))
        own = [0.0 if each is None else next(read) for each in self._losses]
        self._first_loss = next(filter(math.isfinite, own), math.nan)
        norms, self._losses = self.report_skips(), []
        if state.repair_buffers(self._good.state):
            what = "a buffer, such as a BatchNorm's variance, was no longer finite"
            self._tell(step, "repaired", f"By step {step:,}, {what}. It was restored.")
        is_stuck = 2 * sum(not norm < math.inf for norm in norms) > len(norms)
        votes = [float(is_stuck), float(time.monotonic() < self._copy_due)]
        *losses, stuck, too_early = _mean_over_ranks([*own, *votes], devices)
        losses = [loss if math.isfinite(loss) else math.inf for loss in losses]
        if not self._baseline.recent:
            self._baseline = self._baseline.with_losses([x for x in losses if x < math.inf][:1])
        level, margin = self._baseline.level, self._baseline.margin
        if step == self._void_step + _WINDOW + 1:  # the first loss is that of the good weights
            self._has_come_back = losses[0] <= level + margin / 2
        loss = math.inf if stuck else median(losses)
        if loss <= level + margin * (_LENIENCE if self.is_lenient else 1):
            self._note_healthy(state, step, losses, norms, may_copy=not too_early)
            return
        self._high_steps += _WINDOW
        if self._candidate:
            self._spare, self._candidate = self._candidate.state, None
        # If the good weights do no better, the batches are at fault, and may soon be over.
        if self._high_steps >= _PATIENCE * (1 if self._has_come_back else 2**self._tries):
            self._meet_blow_up(state, step, loss)

    def _note_healthy(
        self,
        state: TrainingState,
        step: int,
        losses: list[float],
        norms: list[float],
        may_copy: bool,
    ) -> None:
        self._baseline = self._baseline.with_losses(losses)
        self._high_steps, self._has_come_back = 0, True
        finite = [norm for norm in norms if norm < math.inf] or [0]
        self._largest = max(self._largest, median(finite))
        if self._largest and step >= self._began + _STEPS_BEFORE_OUTLIERS:
            self._ceiling = _OUTLIER * self._largest
        if self._candidate and step >= self._candidate.step + _PATIENCE:
            self._spare, self._good, self._candidate = self._good.state, self._candidate, None
        if may_copy and not self._candidate:
            began = time.monotonic()
            self._candidate = _Checkpoint(step, state.save(self._spare), self._baseline)
            self._copy_due = began + (time.monotonic() - began) / _COPYING_SHARE

    def _meet_blow_up(self, state: TrainingState, step: int, loss: float) -> None:
        good, level = self._good, self._baseline.level
        what = f"the loss had risen from {level:.3g} to {loss:.3g}"
        what = what if loss < math.inf else "the loss or its gradient was no longer finite"
        what = f"By step {step:,}, {what}"
        if not self._has_come_back and self._tries >= 2 and loss < math.inf:
            self._tell(
                step,
                "accepted",
                f"{what}, and earlier weights do no better. So the data or the loss itself has "
                "changed, and training goes on from here.",
            )
            self._state, self._tries, self.is_lenient = None, 0, True
            self._start_afresh()
            return
        is_again = step <= self._is_soon_until or not self._has_come_back
        self._tries = self._tries + 1 if is_again else 1
        state.restore(good.state)
        if self._tries > _MOST_TRIES:
            self._record.mark(step, level, "stopped")
            remedy = "lower the rate, or clip" if self._has_come_back else "look at the batches"
            stop(
                f"The guard stopped the run. {what}, after {_MOST_TRIES} returns to earlier "
                f"weights. Resume from a checkpoint of step {good.step:,} or before, and {remedy}."
            )
        message = f"{what}. Training goes on from the weights of step {good.step:,}"
        if is_again and self._has_come_back:
            self.rate_factor /= 2
            message += f", at {self.rate_factor:g} times the learning rate"
        self._tell(step, "rolled back", message + ".")
        self._baseline, self._high_steps, self._void_step = good.baseline, 0, step
        self._is_soon_until = step + _SOON + (step - good.step)

    def _tell(self, step: int, event: str, message: str) -> None:
        """Of what may happen in every epoch, the 1st, 10th, 100th and so on are findings."""
        level = self._baseline.level if self._baseline.recent else self._first_loss
        self._record.mark(step, level, event)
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
