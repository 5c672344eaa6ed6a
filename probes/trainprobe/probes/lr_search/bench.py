"""Running the search's trials for real, inside a budget of steps and of seconds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from torch import Tensor, nn

from trainprobe.engine.readback import loss_blocks
from trainprobe.engine.trainer import StepCallback, Trainer
from trainprobe.probes.lr_search.judge import Judge, choose_judge
from trainprobe.probes.lr_search.report import score_row
from trainprobe.probes.lr_search.round import Outcome
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext, StartingPoint
from trainprobe.words import counted, number


class OutOfTime(Exception):
    """The cap in seconds has passed."""


class TooSlow(Exception):
    """At this pace the plan will not fit into the cap in seconds."""


@dataclass(frozen=True)
class Allowance:
    """In optimizer steps. The search goes past `usual` only if it cannot tell by then."""

    usual: float
    most: float
    seconds: float


class Clock:
    """The time left, and how many steps it is good for."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, monotonic() + seconds
        self._timed_steps, self._timed_seconds = 0, 0.0

    def record(self, steps: int, seconds: float) -> None:
        self._timed_steps += steps
        self._timed_seconds += seconds

    @property
    def steps_left(self) -> float:
        """Infinite until enough has been timed, so that one slow moment decides nothing."""
        left = self._end - monotonic()
        if left <= 0:
            return 0
        if self._timed_steps < 2 or self._timed_seconds < self._seconds / 100:
            return math.inf
        return left * self._timed_steps / self._timed_seconds


class TrainingBench:
    """Every trial has the same initial weights, batches and random draws."""

    def __init__(
        self, context: ProbeContext, start: StartingPoint, allowance: Allowance, *, pretrained: bool
    ) -> None:
        self.clock = Clock(allowance.seconds)
        self.spent = 0.0
        #: While this is set, a pace too slow to reach it raises `TooSlow`.
        self.planned_steps: float | None = None
        self.was_short_of_time = False
        self._context, self._start, self._allowance = context, start, allowance
        self._pretrained = pretrained
        self._judges: dict[int, Judge] = {}

    def judge(self, steps: int) -> Judge:
        if steps not in self._judges:
            self._start.rewind()
            trainer = self._context.trainer
            self._judges[steps] = choose_judge(trainer, steps, pretrained=self._pretrained)
        return self._judges[steps]

    def affords(self, steps: int, trials: int = 1, *, reserve: bool = False) -> bool:
        left = (self._allowance.most if reserve else self._allowance.usual) - self.spent
        if trials * steps > left or (cost := trials * (steps + self.judge(steps).cost)) > left:
            return False
        in_time = cost <= self.clock.steps_left
        self.was_short_of_time |= not in_time
        return in_time

    def attempt(self, power: int, steps: int, give_up_above: float) -> Outcome:
        peak, length = 2.0**power, counted(steps, "step")
        rates = [peak * share for share in self._context.schedule.compressed(steps)]
        outcome = self.train(rates, f"{number(peak)}, {length}", self.judge(steps), give_up_above)
        self._context.out.row("attempts", **score_row(power, steps, outcome))
        return outcome

    def train(
        self, rates: Sequence[float], label: str, judge: Judge, give_up_above: float = math.inf
    ) -> Outcome:
        """A trial at these rates, or its result from the cache."""

        def work(out: Reporter) -> list[list[float]]:
            return self._train(out, rates, label, judge, give_up_above)

        settings = [list(rates), label, repr(judge), give_up_above]
        outcome = Outcome(
            *self._context.cache.remember("a trial", settings, self._context.out, work)
        )
        self.spent += len(outcome.losses) + judge.cost * (len(outcome.losses) == len(rates))
        return outcome

    def _train(
        self, out: Reporter, rates: Sequence[float], label: str, judge: Judge, give_up_above: float
    ) -> list[list[float]]:
        trainer = self._context.trainer
        self._start.rewind()
        escort, before = _Escort(trainer, judge.fence), monotonic()
        losses: list[float] = []
        for block in loss_blocks(trainer, rates, escort):
            if losses:  # the first step also pays for compiling and for starting the loader
                self.clock.record(len(block.losses), monotonic() - before)
            before = monotonic()
            for loss in block.losses:
                losses.append(loss)
                out.row("trials", trial=label, step=len(losses), loss=loss)
                if not math.isfinite(loss) or _is_hopeless(losses, len(rates), give_up_above):
                    return [losses, [], escort.gradient_norms()[: len(losses)]]
            done = round(self.spent) + len(losses)
            out.progress(done, max(done, round(self._allowance.usual)), f"Trying {label}")
            self._check_time(len(losses))
        return [losses, judge.marks(trainer, losses), escort.gradient_norms()]

    def _check_time(self, steps_done: int) -> None:
        left = self.clock.steps_left
        if not left or (self.planned_steps or 0) - self.spent - steps_done > left:
            self.spent += steps_done
            self.was_short_of_time = True
            raise TooSlow if left else OutOfTime


def _is_hopeless(losses: list[float], steps: int, give_up_above: float) -> bool:
    if len(losses) != steps // 2 or len(losses) < 8:
        return False
    return statistics.median(losses[-max(5, steps // 16) :]) > give_up_above


class _Escort(StepCallback):
    """Notes each step's gradient norm, before any clipping, and keeps training behind `fence`."""

    def __init__(self, trainer: Trainer, fence: int | None) -> None:
        self._trainer, self._fence, self._parameters = trainer, fence, trainer.parameters
        self._norms: list[Tensor] = []
        self._turn_back()

    def after_backward(self) -> None:
        gradients = (p.grad for p in self._parameters if p.grad is not None)
        dense = [g.coalesce().values() if g.is_sparse else g for g in gradients]
        self._norms.append(nn.utils.get_total_norm(dense))

    def after_update(self) -> None:
        self._turn_back()

    def gradient_norms(self) -> list[float]:
        return [float(norm) for norm in self._norms]

    def _turn_back(self) -> None:
        """Repeat the first pass, as a reshuffled one would mix the held-out examples back in."""
        stream, needed = self._trainer.stream, self._trainer.workload.accumulation
        if self._fence is not None and stream.position + needed > self._fence:
            stream.seek(0)
