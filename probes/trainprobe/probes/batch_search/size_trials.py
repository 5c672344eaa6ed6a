"""Short trainings from one starting point, which differ in batch size, length and rate."""

import math
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from trainprobe.engine.readback import each_loss, loss_blocks
from trainprobe.measure.gradient_moments import GradientMoments, frozen
from trainprobe.probes.batch_search.critical_size import split
from trainprobe.probes.lr_range.rules import DivergenceWatch, find_valley
from trainprobe.probes.noise_scale.estimate import NoiseSums
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext, StartingPoint
from trainprobe.trials.evaluator import Referee
from trainprobe.words import number

RANGE_STEPS = 80
_POINTS_ON_A_CURVE = 40
# The noise is sampled in this part of a trial: after the first rush, and before the rate has
# decayed, which inflates it. The samples cost this share of the trial's examples.
_PAUSES, _NOISE_SHARE = np.linspace(1 / 8, 5 / 8, 12), 0.5


@dataclass(frozen=True)
class SizeTrial:
    """`score` is infinite if it diverged, and `seconds` is a step's median time."""

    size: int
    rate: float
    score: float
    seconds: float
    #: Examples trained or sampled, and a third of those that were only scored.
    cost: float
    noise_scale: float | None


class SizeTrials:
    """Runs trials, and keeps count of their cost in examples."""

    def __init__(
        self, context: ProbeContext, budget: float, largest_batch: int, score_examples: int
    ) -> None:
        self.context, self.budget, self.spent = context, budget, 0.0
        self.done: list[SizeTrial] = []
        self._largest_batch = largest_batch
        self._referee = Referee(context, score_examples)

    def can_afford(self, examples: int) -> bool:
        return self.spent + examples + self._referee.cost <= self.budget

    def first_rate(self, size: int) -> float | None:
        """What a quick range test suggests. `None` if the loss never fell."""
        rates = np.geomspace(1e-7, 10, RANGE_STEPS).tolist()

        def sweep(context: ProbeContext, _: Reporter) -> list[float]:
            watch, losses = DivergenceWatch(4), []
            for loss in each_loss(context.trainer, rates):
                losses.append(loss)
                if watch.diverged(loss):
                    break
            return losses

        with self._at(size) as (context, _):
            losses = context.cache.remember(
                "a first rate", rates, context.out, partial(sweep, context)
            )
        self._pay(len(losses) * size, "Finding a first rate")
        valley = find_valley(rates[: len(losses)], losses)
        return valley.suggestion if valley else None

    def tune(
        self,
        size: int,
        examples: int,
        guess: float,
        *,
        reserve: float = 0,
        hopeless: float = math.inf,
    ) -> SizeTrial:
        """Climb from `guess` in doublings, downwards first, until the best rate has a worse one
        on each side or only `reserve` is left of the budget. It gives up if two rates score above
        `hopeless`, and nearer to each other than to that."""
        tried: dict[int, SizeTrial] = {}
        power: int | None = 0
        with self._at(size) as (context, start):
            while power is not None and (not tried or self.can_afford(examples + round(reserve))):
                tried[power] = self._run(context, start, examples, guess * 2.0**power, False)
                scores = {power: trial.score for power, trial in tried.items()}
                power = None if _is_past_hope(scores, hopeless) else _next_power(scores)
        return min(tried.values(), key=lambda trial: trial.score)

    def sample_noise(self, size: int, examples: int, rate: float) -> SizeTrial:
        """A trial that pauses to measure the noise scale, where the workload has raw gradients."""
        with self._at(size) as (context, start):
            return self._run(
                context, start, examples, rate, context.trainer.workload.update is None
            )

    @contextmanager
    def _at(self, size: int) -> Iterator[tuple[ProbeContext, StartingPoint]]:
        with (
            self.context.resized(*split(size, self._largest_batch)) as context,
            StartingPoint(context.trainer) as start,
        ):
            start.rewind()
            yield context, start

    def _run(
        self, context: ProbeContext, start: StartingPoint, examples: int, rate: float, noise: bool
    ) -> SizeTrial:
        size = context.step_examples
        steps = max(1, round(examples / size))
        rates = [rate * share for share in context.schedule.compressed(steps)]
        label = f"{steps:,} steps of {size:,} at {number(rate)}"

        def train(out: Reporter) -> list[float | None]:
            start.rewind()
            return self._train(context, out, rates, label, noise)

        settings = [rates, noise, self._referee.cost]
        trial = SizeTrial(
            size, rate, *context.cache.remember("a size trial", settings, context.out, train)
        )
        self.done.append(trial)
        context.out.row(
            "scores", batch_size=size, examples=steps * size, lr=rate, score=trial.score
        )
        self._pay(trial.cost, f"Training batches of {size:,}")
        return trial

    def _train(
        self, context: ProbeContext, out: Reporter, rates: list[float], label: str, noise: bool
    ) -> list[float | None]:
        size, steps = context.step_examples, len(rates)
        pauses = {int(share * steps) for share in _PAUSES} if noise else set()
        batches = max(2, round(_NOISE_SHARE * steps * size / context.batch_size / len(_PAUSES)))
        stride = math.ceil(steps / _POINTS_ON_A_CURVE)
        losses, seconds, samples = [], [], []
        blocks = loss_blocks(context.trainer, rates, pauses=pauses)
        timed = ((loss, taken / len(block)) for block, taken in blocks for loss in block)
        for step, (loss, taken) in enumerate(timed, start=1):
            losses.append(loss)
            seconds.append(taken)
            if not math.isfinite(losses[-1]):
                break
            if step % stride == 0:
                recent = statistics.fmean(losses[-stride:])
                out.row("trials", trial=label, examples=step * size, loss=recent)
            if step in pauses:
                samples.append(_sample(context, batches))
        cost = float(len(losses) * size + len(samples) * batches * context.batch_size)
        if not math.isfinite(losses[-1]):
            return [math.inf, statistics.median(seconds), cost, None]
        score = self._referee.score(losses[-max(1, steps // 4) :])
        signal, variance = (sum(sample[part] for sample in samples) for part in (0, 1))
        return [
            score,
            statistics.median(seconds),
            cost + self._referee.cost,
            variance / signal if signal > 0 and variance > 0 else None,
        ]

    def _pay(self, cost: float, label: str) -> None:
        self.spent += cost
        total = math.ceil(max(self.budget, self.spent))
        self.context.out.progress(round(self.spent), total, label)


def _is_past_hope(scores: dict[int, float], hopeless: float) -> bool:
    best, second, *_ = sorted([*scores.values(), math.inf])
    return second - best < best - hopeless


def _next_power(scores: dict[int, float]) -> int | None:
    """
    >>> _next_power({0: 1.0}), _next_power({0: 1.0, -1: 2.0}), _next_power({0: math.inf})
    (-1, 1, -2)
    """
    best = min(scores, key=lambda power: (scores[power], power))
    if math.isinf(scores[best]):
        return best - 2 if len(scores) < 12 else None
    return next((power for power in (best - 1, best + 1) if power not in scores), None)


def _sample(context: ProbeContext, batches: int) -> tuple[float, float]:
    """|G|^2 and tr(Sigma) here. The latter is for an example, whatever the workload counts."""
    moments, sums = GradientMoments(context.trainer), NoiseSums()
    with frozen(context.trainer):
        for _ in range(batches):
            count, products = moments.add(context.trainer.next_batch())
            sums.add(count, *products[:, 0].sum(axis=0).tolist())
    return sums.signal, sums.noise * batches * context.batch_size / max(1, sums.examples)
