"""Computing each step's learning rate, from the flags and the script's learning rate."""

import math
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from torch.optim import Optimizer

from .. import channel
from .flags import ExecFlags, stop
from .groups import inner_optimizers
from .peak_lr import scheduled_peak_lr
from .recording import warn

#: Keys in the first parameter group, so that the script's checkpoints save them.
STEP_KEY, WARMUP_KEY = "trainprobe_step", "trainprobe_warmup"
# How far the script's real peak may be from the assumed one.
_TOLERANCE = 0.05
_STEPS_TO_WARN = 100


def steps_before(optimizer: Optimizer, flags: ExecFlags) -> int:
    """Return how many steps the run had taken when this process began."""
    if flags.start_step is not None:
        return flags.start_step
    if STEP_KEY in optimizer.param_groups[0]:
        return int(optimizer.param_groups[0][STEP_KEY])
    states = [s for each in inner_optimizers(optimizer) for s in each.state.values() if s]
    counts = [int(each["step"]) for each in states if isinstance(each, dict) and "step" in each]
    if states and not counts and (flags.decay or flags.warmup):
        stop(
            f"The {type(optimizer).__name__} optimizer has state from a checkpoint that does not "
            "say how many steps were taken. Give their number with --start-step."
        )
    return max(counts, default=0)


class AppliedSchedule:
    """Applies `--lr`, `--warmup` and `--decay` to the script's schedule, one step at a time.

    The script's schedule is not known in advance. Its peak is assumed, and checked as the run goes
    on. Its warm-up is taken to end where its learning rate stops rising.

    `initial_lrs` has the learning rates with which each optimizer's groups were created, and
    `start` is the number of steps already taken.
    """

    def __init__(
        self,
        flags: ExecFlags,
        first: Optimizer,
        initial_lrs: Mapping[Optimizer, list[float]],
        start: int,
    ) -> None:
        self._flags, self._initial_lrs, self._start = flags, initial_lrs, start
        self._assumed_peaks = WeakKeyDictionary[Optimizer, float]()
        self._top_assumed_peak = max(map(self._assumed_peak, [first, *initial_lrs]))
        #: The script's peak learning rate, over all its optimizers.
        self._peak = flags.own_lr or self._top_assumed_peak
        self._needs_peak = bool(flags.lr or flags.decay or flags.grow_batch)
        if self._needs_peak and not self._peak:
            stop(
                "The optimizer was created with a learning rate of 0. Give the script's peak with "
                "--own-lr."
            )
        if flags.decay and start >= (flags.run_steps or 0):
            stop(
                f"The optimizer has already taken {start:,} steps, so the learning rate would be "
                "0. Raise --run-steps, which counts those too, or begin a new schedule with "
                "--start-step 0."
            )
        self._replaces_warmup = bool(flags.decay) and flags.warmup is not None
        saved = first.param_groups[0] if flags.start_step is None else {}
        self._warmup: int | None = flags.warmup if self._replaces_warmup else saved.get(WARMUP_KEY)
        # A checkpoint that was written without these flags does not say where the warm-up ended.
        self._lacks_history = bool(start) and STEP_KEY not in saved
        self._has_risen = bool(start) and not self._lacks_history
        self._highest_lr, self._last_lr, self._seen = 0.0, 0.0, 0

    def lrs(
        self, optimizer: Optimizer, script_lrs: list[float], step: int
    ) -> tuple[list[float], float]:
        """Return each group's learning rate, and the share of the peak that the decay has left."""
        flags, top = self._flags, max(script_lrs)
        ramp = min(1, (step + 1) / flags.warmup) if flags.warmup else 1
        if not self._needs_peak:
            return [lr * ramp for lr in script_lrs], 1
        # An optimizer with a lower peak than the others keeps its ratio to them.
        top_peak = self._top_assumed_peak
        ratio = self._assumed_peak(optimizer) / top_peak if top_peak else 1
        peak = self._peak * min(1, ratio)
        if not self._replaces_warmup:
            self._track_warmup(top, step, is_highest=ratio >= 1)
        is_warm = self._warmup is not None and step >= self._warmup
        if flags.decay and is_warm:
            wanted = peak * self._decayed(step)
        elif flags.decay and self._lacks_history and not self._replaces_warmup:
            wanted = min(top, peak * self._decayed(step))
        else:
            wanted = ramp * (peak if self._replaces_warmup else min(top, self._peak))
        shape = script_lrs if top else self._group_peaks(optimizer)
        highest, scaled = max(shape), wanted * (flags.lr or self._peak) / self._peak
        lrs = [scaled * (each / highest if highest else 1) for each in shape]
        return lrs, wanted / peak if peak and is_warm and ramp == 1 else 1

    def saved(self, step: int) -> dict[str, Any]:
        """Return the keys that a checkpoint needs, to resume after this step."""
        return {STEP_KEY: step + 1} | ({} if self._warmup is None else {WARMUP_KEY: self._warmup})

    def finish(self, steps: int) -> None:
        """At the run's end, report a peak that was never reached or a decay that was cut short."""
        if self._seen and self._is_low and not self._has_risen:
            channel.report_failure(self._wrong_peak("stayed at"))
        elif self._flags.decay and steps < (1 - _TOLERANCE) * (total := self._flags.run_steps or 0):
            warn(
                "decay_unfinished",
                f"Training ended after {steps:,} of the {total:,} steps in --run-steps, before "
                "the learning rate had decayed. Resume it, or give the run's true length.",
            )

    @property
    def _is_low(self) -> bool:
        return not self._start and self._highest_lr < (1 - _TOLERANCE) * self._peak

    def _track_warmup(self, lr: float, step: int, *, is_highest: bool) -> None:
        """Find where the script's warm-up ends, and check that its peak is the assumed one."""
        if lr > (1 + _TOLERANCE) * self._peak:
            self._highest_lr = lr
            stop(self._wrong_peak("has reached"))
        if not is_highest or self._warmup is not None:
            return
        last, seen = self._last_lr, self._seen
        self._highest_lr, self._last_lr, self._seen = max(self._highest_lr, lr), lr, seen + 1
        if not seen:  # many loops set the learning rate only after their first step
            return
        self._has_risen |= lr > last
        is_level = lr <= last and (self._lacks_history or lr >= (1 - _TOLERANCE) * self._peak)
        is_late = lr <= last and step >= (self._flags.run_steps or math.inf) / 2
        if lr >= self._peak or is_level or is_late or (lr < last and seen > 1):
            if self._is_low:
                stop(self._wrong_peak("has peaked at"))
            self._warmup = step if self._has_risen else 0
        elif seen == _STEPS_TO_WARN and self._is_low and not self._has_risen:
            warn("rate_below_peak", f"Unless it is warming up, stop now. {self._wrong_peak('is')}")

    def _wrong_peak(self, verb: str) -> str:
        return (
            f"The script's own learning rate {verb} {self._highest_lr:.4g}, but its peak was "
            f"assumed to be {self._peak:.4g}, so the learning rate cannot be set as asked. Give "
            "its true peak with --own-lr; or, if it resumed without its optimizer's state, give "
            "--start-step."
        )

    def _decayed(self, step: int) -> float:
        """Return the share of the peak that `--decay` leaves at this step."""
        total, begin = self._flags.run_steps or 0, self._warmup or 0
        if step == total + max(2, total // 100):
            warn(
                "decay_overrun",
                f"Training has gone past the {total:,} steps in --run-steps, and its learning rate "
                "is 0 from there on. Give the run's true length.",
            )
        done = min(1, (step - begin) / (total - begin)) if total > begin else 1
        return 1 - done if self._flags.decay == "linear" else (1 + math.cos(math.pi * done)) / 2

    def _assumed_peak(self, optimizer: Optimizer) -> float:
        if optimizer not in self._assumed_peaks:
            self._assumed_peaks[optimizer] = max(self._group_peaks(optimizer))
        return self._assumed_peaks[optimizer]

    def _group_peaks(self, optimizer: Optimizer) -> list[float]:
        """Return each group's assumed peak: its scheduler's, or else its first learning rate."""
        initial = dict(enumerate(self._initial_lrs.get(optimizer, [])))
        peaks = []
        for index, group in enumerate(optimizer.param_groups):
            if (peak := scheduled_peak_lr(group)) is None:
                peak = initial.get(index, group.get("lr") or 0)
            peaks.append(float(peak))
        return peaks
