"""Running trials by training them."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trainprobe.engine.callback import StepCallback
from trainprobe.engine.data.loaders import split
from trainprobe.engine.schedules import named_shape
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.budget import Budget
from trainprobe.trials.cache import Record
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.evaluator import Evaluator
from trainprobe.trials.helpers import Helpers, OfferedTrial
from trainprobe.trials.trial import TrialResult, TrialSpec

# Under a budget, `score` may read this many times the examples that a trial asks to be scored on.
_MAX_SCORE_MULTIPLE = 12
_TRIAL = "a trial"
# A helper gets this multiple of the time that its trial would take here, plus time to compile.
_PATIENCE, _COMPILING_SECONDS = 3, 60


class TrialObserver:
    """Measures something during one trial. Override what you need."""

    #: Called during each step, in the process that holds the model.
    callback: StepCallback | None = None
    #: The steps, counted from 1, after which the trial waits for `on_pause`.
    pauses: Collection[int] = ()

    def on_pause(self, context: ProbeContext, losses: list[float], seconds: list[float]) -> None:
        """Called with the steps so far, while the model is as the last of them left it."""

    def measured(self) -> Any:
        """Return JSON data to be stored, and cached, with the trial's result."""


@dataclass(frozen=True)
class CurveLayout:
    """Where trials' losses are logged: the series, its label column, and the points per trial."""

    series: str = "trials"
    label: str = "trial"
    points: int = 60


_TRIALS = CurveLayout()


class _OutOfTime(Exception):
    """Raised when time runs out, so that the unfinished trial is not cached."""


class LiveRunner:
    """Trains trials, or takes them from the cache, within a budget of `examples` and `seconds`.

    After a trial is trained, the model stays as that trial left it. `observer` creates the observer
    for each trial that is given none. A loss is computed on at most `max_scored` held-out
    examples, which stay in memory.
    """

    def __init__(
        self,
        context: ProbeContext,
        examples: float = math.inf,
        seconds: float = math.inf,
        curves: CurveLayout | None = _TRIALS,
        observer: Callable[[], TrialObserver] = TrialObserver,
        max_scored: int = sys.maxsize,
    ) -> None:
        self.budget = Budget(context.trainer.usage, examples, seconds, context.example_count)
        self.can = context.trainer.can
        self._context, self._curves, self._observer = context, curves, observer
        self._evaluators: dict[int, Evaluator] = {}
        self._most_scored = max_scored
        self._helpers: Helpers | None = None
        self._has_noted_failure = False

    def evaluator(self, examples: int) -> Evaluator:
        if examples not in self._evaluators:
            limit = _MAX_SCORE_MULTIPLE * examples if self.budget.total < math.inf else math.inf
            self._context.rewind()
            scored = min(examples, self._most_scored)
            self._evaluators[examples] = Evaluator(self._context, scored, limit)
        return self._evaluators[examples]

    def cost(self, spec: TrialSpec) -> float:
        return spec.examples + self.evaluator(spec.score_examples).cost

    def run(
        self, spec: TrialSpec, label: str, observer: TrialObserver | None = None
    ) -> TrialResult:
        context, observer = self._context, observer or self._observer()
        key, work = self._key(spec, label, observer), partial(self._train, spec, label, observer)
        try:
            return TrialResult(**context.cache.remember(_TRIAL, key, context.out, work))
        except _OutOfTime as stopped:
            self.budget.was_short_of_time = True
            return TrialResult(state="stopped", losses=stopped.args[0])

    def run_with_helpers(
        self, spec: TrialSpec, label: str, offered: dict[str, TrialSpec]
    ) -> tuple[TrialResult, dict[str, TrialResult]]:
        context, helpers = self._context, self._helpers
        if helpers is None or self._is_cached(spec, label):
            return self.run(spec, label), {}
        size, passes = context.batch_size, context.trainer.workload.accumulation
        trials = [
            OfferedTrial(spec=other, label=name, batch_size=size, accumulation=passes)
            for name, other in offered.items()
            if not self._is_cached(other, name)
        ]
        count, began = helpers.exchange.offer(trials) if trials else 0, time.monotonic()
        result = self.run(spec, label)
        return result, self._collect(helpers, trials[:count], began) if count else {}

    def enable_helpers(self, seconds: float) -> None:
        """Offer trials to free slots from now on, if `seconds` of work is enough to be worth it."""
        helpers = self._context.helpers
        self._helpers = helpers if helpers and seconds >= helpers.min_seconds else None

    def release_helpers(self) -> None:
        if self._helpers:
            self._helpers.exchange.offer([])
        self._helpers = None

    def record(self, spec: TrialSpec, label: str) -> Record:
        """Train a trial for another runner."""
        self.evaluator(spec.score_examples)  # creating it is not part of the trial's cost
        work = partial(self._train, spec, label, self._observer())
        return self._context.cache.record(self._context.out, work)

    def _collect(
        self, helpers: Helpers, trials: list[OfferedTrial], began: float
    ) -> dict[str, TrialResult]:
        """Wait for the helpers, and return their results by label."""
        cache, out, budget = self._context.cache, self._context.out, self.budget
        # This slot's trial may have diverged early, so its time alone is too short a guide.
        usual = max(time.monotonic() - began, budget.seconds_for(self.cost(trials[0].spec)))
        deadline = began + _PATIENCE * usual + _COMPILING_SECONDS
        records, failure = helpers.wait(
            len(trials), lambda: time.monotonic() < deadline and not budget.is_overdue
        )
        if failure and not self._has_noted_failure:
            self._has_noted_failure = True
            message = f"A free slot could not help, so the search went on without it. {failure}"
            out.finding("note", "helper_failed", message)
        results = {}
        for at, record in sorted(records.items()):
            spec, label = trials[at].spec, trials[at].label
            if record:
                cache.keep(_TRIAL, self._key(spec, label, self._observer()), record)
                results[label] = TrialResult(**cache.replay(record, out))
            else:
                budget.charge(self.cost(spec))
                budget.waive(self.cost(spec))
        return results

    def _key(self, spec: TrialSpec, label: str, observer: TrialObserver) -> list[object]:
        basis = self.evaluator(spec.score_examples).basis
        return [spec, self._lrs(spec), basis, label, repr(self._curves), type(observer).__name__]

    def _is_cached(self, spec: TrialSpec, label: str) -> bool:
        return bool(self._context.cache.find(_TRIAL, self._key(spec, label, self._observer())))

    def _lrs(self, spec: TrialSpec) -> list[float]:
        context, shape = self._context, spec.schedule
        steps = max(1, round(spec.examples / math.prod(self._split(spec))))
        if shape is None:
            shape = tuple(context.schedule.compressed(steps))
        elif isinstance(shape, str):
            shape = tuple(named_shape(shape, step, steps) for step in range(steps))
        peak = context.trainer.rates.baseline if spec.lr is None else spec.lr
        return [peak * share for share in shape]

    def _split(self, spec: TrialSpec, multiple: int = 1) -> tuple[int, int]:
        size = multiple * (spec.batch_size or self._context.step_examples)
        return split(size, spec.largest_batch or self._context.batch_size, self._context.replicas)

    @contextmanager
    def _set_up(self, spec: TrialSpec, out: Reporter) -> Iterator[ProbeContext]:
        context, reserved = self._context, self.evaluator(spec.score_examples).reserved
        trainer = context.rewind(order=spec.seed)
        clip = trainer.workload.clip if spec.clip is None else spec.clip
        with trainer.changed(context.position, reserved, clip=clip):
            if spec.weight_decay is not None:
                trainer.rates.set_weight_decay(spec.weight_decay)
            trainer.rates.set_betas(spec.betas)
            yield replace(context, out=out)

    def _train(
        self, spec: TrialSpec, label: str, observer: TrialObserver, out: Reporter
    ) -> dict[str, Any]:
        lrs, before, scores = self._lrs(spec), self.budget.spent, []
        losses: list[float] = []
        seconds: list[float] = []
        with self._set_up(spec, out) as context, ExitStack() as phases:
            for multiple, steps in spec.growth or [(1, len(lrs))]:
                context = phases.enter_context(context.resized(*self._split(spec, multiple)))
                for loss, taken in self._steps(context, lrs[len(losses) :][:steps], observer):
                    losses.append(loss)
                    seconds.append(taken)
                    self._report_step(out, label, losses, lrs, spec.examples)
                    if len(losses) in observer.pauses or not math.isfinite(loss):
                        observer.on_pause(context, losses, seconds)
                    if len(losses) < len(lrs) and self.budget.is_overdue:
                        raise _OutOfTime(losses)
                if not math.isfinite(losses[-1]):
                    break
            else:
                scores = self.evaluator(spec.score_examples).scores(context, losses)
        result = TrialResult(
            state="complete" if scores else "diverged",
            losses=losses,
            scores=scores,
            cost=self.budget.spent - before,
            seconds=statistics.median(seconds),
            measured=observer.measured(),
        )
        return vars(result)

    def _steps(
        self, context: ProbeContext, lrs: list[float], observer: TrialObserver
    ) -> Iterator[tuple[float, float]]:
        """Yield each step's loss and seconds, up to the first loss that is not finite."""
        examples = context.step_examples
        for index, lr in enumerate(lrs):
            began = time.perf_counter()
            loss = context.trainer.step(lr, observer.callback)
            seconds = time.perf_counter() - began
            if index:  # the first step also pays for compiling, and for starting the loader
                self.budget.record_speed(examples, seconds)
            yield loss, seconds
            if not math.isfinite(loss):
                return

    def _report_step(
        self, out: Reporter, label: str, losses: list[float], lrs: list[float], examples: int
    ) -> None:
        step, steps, budget = len(losses), len(lrs), self.budget
        if budget.total < math.inf:
            done = round(budget.spent)
            out.progress(done, max(1, done, round(budget.total)), f"Training {label}")
        else:
            out.progress(step, steps, f"Training {label}")
        if curves := self._curves:
            # Each point averages equally many examples, so that small batches look no noisier.
            stride = math.ceil(steps / curves.points)
            if step % stride == 0 or step == steps or not math.isfinite(losses[-1]):
                loss = sum(losses[-stride:]) / len(losses[-stride:])
                seen, name = examples * step / steps, {curves.label: label}
                out.row(curves.series, **name, step=step, examples=seen, loss=loss, lr=max(lrs))
