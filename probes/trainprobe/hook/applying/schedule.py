"""The learning rate of each step, from the flags and the script's own rate at that step."""

import math
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from torch.optim import Optimizer

from .. import channel
from .flags import Flags, stop
from .groups import inner_optimizers
from .recording import warn

#: Keys of the first parameter group, so that the script's own checkpoint holds them.
STEP, WARMUP = "trainprobe_step", "trainprobe_warmup"
# How far the script's peak may lie from what it was taken to be.
_TOLERANCE = 0.05
_STEPS_TO_WARN = 100


def steps_before(optimizer: Optimizer, flags: Flags) -> int:
    """How many the run had taken when this process began."""
    if flags.start_step is not None:
        return flags.start_step
    if STEP in optimizer.param_groups[0]:
        return int(optimizer.param_groups[0][STEP])
    states = [s for each in inner_optimizers(optimizer) for s in each.state.values() if s]
    counts = [int(each["step"]) for each in states if isinstance(each, dict) and "step" in each]
    if states and not counts and (flags.decay or flags.warmup):
        stop(
            f"The {type(optimizer).__name__} optimizer has state from a checkpoint that does not "
            "say how many steps were taken. Give their number with --start-step."
        )
    return max(counts, default=0)


class Schedule:
    """`made` has the rates with which each optimizer's groups were made."""

    def __init__(
        self, flags: Flags, first: Optimizer, made: Mapping[Optimizer, list[float]], start: int
    ) -> None:
        self._flags, self._made, self._start = flags, made, start
        self._guesses = WeakKeyDictionary[Optimizer, float]()
        self._top_guess = max(map(self._guess, [first, *made]))
        #: The script's own peak, over all its optimizers.
        self._peak = flags.own_lr or self._top_guess
        self._needs_peak = bool(flags.lr or flags.decay or flags.grow_batch)
        if self._needs_peak and not self._peak:
            stop("The optimizer was made with a rate of 0. Give the script's peak with --own-lr.")
        if flags.decay and start >= (flags.run_steps or 0):
            stop(
                f"The optimizer has already taken {start:,} steps, so the rate would be 0. Raise "
                "--run-steps, which counts those too, or begin a new schedule with --start-step 0."
            )
        self._is_replaced = bool(flags.decay) and flags.warmup is not None
        saved = first.param_groups[0] if flags.start_step is None else {}
        self._warmup: int | None = flags.warmup if self._is_replaced else saved.get(WARMUP)
        # A checkpoint that was written without these flags does not say where the warm-up ended.
        self._is_blind = bool(start) and STEP not in saved
        self._has_risen = bool(start) and not self._is_blind
        self._highest, self._last, self._seen = 0.0, 0.0, 0

    def rates(self, optimizer: Optimizer, own: list[float], step: int) -> tuple[list[float], float]:
        """Each group's rate, and the share of the peak that a decay has left."""
        flags, top = self._flags, max(own)
        ramp = min(1, (step + 1) / flags.warmup) if flags.warmup else 1
        if not self._needs_peak:
            return [rate * ramp for rate in own], 1
        weight = self._guess(optimizer) / self._top_guess if self._top_guess else 1
        peak = self._peak * min(1, weight)
        if not self._is_replaced:
            self._follow(top, step, is_highest=weight >= 1)
        is_warm = self._warmup is not None and step >= self._warmup
        if flags.decay and is_warm:
            wanted = peak * self._decayed(step)
        elif flags.decay and self._is_blind and not self._is_replaced:
            wanted = min(top, peak * self._decayed(step))
        else:
            wanted = ramp * (peak if self._is_replaced else min(top, self._peak))
        shape = own if top else self._peaks(optimizer)
        highest, scaled = max(shape), wanted * (flags.lr or self._peak) / self._peak
        rates = [scaled * (each / highest if highest else 1) for each in shape]
        return rates, wanted / peak if peak and is_warm and ramp == 1 else 1

    def saved(self, step: int) -> dict[str, Any]:
        return {STEP: step + 1} | ({} if self._warmup is None else {WARMUP: self._warmup})

    def finish(self, steps: int) -> None:
        if self._seen and self._is_short and not self._has_risen:
            channel.fail(self._wrong_peak("stayed at"))
        elif self._flags.decay and steps < (1 - _TOLERANCE) * (total := self._flags.run_steps or 0):
            warn(
                "decay_unfinished",
                f"Training ended after {steps:,} of the {total:,} steps in --run-steps, before the "
                "rate had decayed. Resume it, or give the run's true length.",
            )

    @property
    def _is_short(self) -> bool:
        return not self._start and self._highest < (1 - _TOLERANCE) * self._peak

    def _follow(self, own: float, step: int, *, is_highest: bool) -> None:
        """Find where the script's warm-up ends, and check that its peak is the expected one."""
        if own > (1 + _TOLERANCE) * self._peak:
            self._highest = own
            stop(self._wrong_peak("has reached"))
        if not is_highest or self._warmup is not None:
            return
        last, seen = self._last, self._seen
        self._highest, self._last, self._seen = max(self._highest, own), own, seen + 1
        if not seen:  # many loops set the rate only after their first step
            return
        self._has_risen |= own > last
        is_level = own <= last and (self._is_blind or own >= (1 - _TOLERANCE) * self._peak)
        is_late = own <= last and step >= (self._flags.run_steps or math.inf) / 2
        if own >= self._peak or is_level or is_late or (own < last and seen > 1):
            if self._is_short:
                stop(self._wrong_peak("has peaked at"))
            self._warmup = step if self._has_risen else 0
        elif seen == _STEPS_TO_WARN and self._is_short and not self._has_risen:
            warn("rate_below_peak", f"Unless it is warming up, stop now. {self._wrong_peak('is')}")

    def _wrong_peak(self, verb: str) -> str:
        return (
            f"The script's own learning rate {verb} {self._highest:.4g}, but its peak was taken to "
            f"be {self._peak:.4g}, so the rate cannot be set as asked. Give its true peak with "
            "--own-lr; or, if it resumed without its optimizer's state, give --start-step."
        )

    def _decayed(self, step: int) -> float:
        total, begin = self._flags.run_steps or 0, self._warmup or 0
        if step == total + max(2, total // 100):
            warn(
                "decay_overrun",
                f"Training has gone past the {total:,} steps in --run-steps, and its learning rate "
                "is 0 from there on. Give the run's true length.",
            )
        done = min(1, (step - begin) / (total - begin)) if total > begin else 1
        return 1 - done if self._flags.decay == "linear" else (1 + math.cos(math.pi * done)) / 2

    def _guess(self, optimizer: Optimizer) -> float:
        if optimizer not in self._guesses:
            self._guesses[optimizer] = max(self._peaks(optimizer))
        return self._guesses[optimizer]

    def _peaks(self, optimizer: Optimizer) -> list[float]:
        """A scheduler notes the rate that was meant. A loop that sets rates by hand does not."""
        made = dict(enumerate(self._made.get(optimizer, [])))
        peaks = []
        for place, group in enumerate(optimizer.param_groups):
            noted = group.get("max_lr", group["initial_lr"]) if "initial_lr" in group else None
            peaks.append(float(made.get(place, group.get("lr") or 0) if noted is None else noted))
        return peaks
