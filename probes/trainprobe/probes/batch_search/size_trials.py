"""Short trials from one starting point that differ in batch size, length and learning rate."""

import math
from dataclasses import dataclass

import numpy as np

from trainprobe.engine.data.loaders import split
from trainprobe.measure.gradient_moments import GradientMoments, preserving_state
from trainprobe.probes.lr_range.rules import DivergenceWatch, find_valley
from trainprobe.probes.noise_scale.estimate import NoiseSums
from trainprobe.remote import on_ranks
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner, TrialObserver
from trainprobe.trials.trial import TrialSpec
from trainprobe.words import number

RANGE_STEPS = 80
# The noise is sampled in this part of a trial: after the first steep descent, and before the decay
# of the learning rate inflates it. The samples cost this fraction of the trial's examples.
_PAUSES, _NOISE_SHARE = np.linspace(1 / 8, 5 / 8, 12), 0.5


@dataclass(frozen=True, kw_only=True)
class SizeTrial:
    """`score` is infinite if it diverged, and `seconds` is a step's median time."""

    size: int
    lr: float
    score: float
    seconds: float
    examples: int
    losses: list[float]
    noise_scale: float | None


class SizeTrials:
    """Runs the trials, and chooses the learning rates to try at each size."""

    def __init__(
        self, context: ProbeContext, runner: LiveRunner, largest_batch: int, score_examples: int
    ) -> None:
        self.context = context
        self.done: list[SizeTrial] = []
        self._runner = runner
        self._spec = TrialSpec(
            examples=0, largest_batch=largest_batch, score_examples=score_examples
        )
        self._largest_batch = largest_batch

    def can_afford(self, examples: int) -> bool:
        return self._runner.budget.affords(examples + self._runner.cost(self._spec))

    def first_lr(self, size: int) -> float | None:
        """Return a quick range test's suggestion, or `None` if the loss never fell."""
        lrs = np.geomspace(1e-7, 10, RANGE_STEPS).tolist()

        def sweep(_: Reporter) -> list[float]:
            watch, losses = DivergenceWatch(4), []
            for loss in map(sized.rewind().step, lrs):
                losses.append(loss)
                if watch.diverged(loss):
                    break
            return losses

        with self.context.resized(*self._split(size)) as sized:
            losses = sized.cache.remember("a first rate", lrs, sized.out, sweep)
        valley = find_valley(lrs[: len(losses)], losses)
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
        """Return the best trial at this size, trying learning rates 2x apart from `guess`.

        It tries lower ones first, and stops when the best is bracketed or only `reserve` is left of
        the budget. It gives up if the two best scores are above `hopeless`, and nearer to each
        other than to it.
        """
        tried: dict[int, SizeTrial] = {}
        power: int | None = 0
        while power is not None and (not tried or self.can_afford(examples + round(reserve))):
            tried[power] = self.run(size, examples, guess * 2.0**power)
            scores = {power: trial.score for power, trial in tried.items()}
            power = None if _is_hopeless(scores, hopeless) else _next_power(scores)
        return min(tried.values(), key=lambda trial: trial.score)

    def run(self, size: int, examples: int, lr: float, *, noise: bool = False) -> SizeTrial:
        """Run one trial. With `noise`, also measure the noise scale if gradients are readable."""
        size = math.prod(self._split(size))
        steps = max(1, round(examples / size))
        spec = self._spec.model_copy(update={"examples": examples, "batch_size": size, "lr": lr})
        sampler = _NoiseSampler(steps) if noise and self._runner.can.raw_gradients else None
        result = self._runner.run(spec, f"{steps:,} steps of {size:,} at {number(lr)}", sampler)
        self.done.append(
            SizeTrial(
                size=size,
                lr=lr,
                score=result.score,
                seconds=result.seconds,
                examples=examples,
                losses=result.losses,
                noise_scale=result.measured if result.scores else None,
            )
        )
        self.context.out.row(
            "scores", batch_size=size, examples=steps * size, lr=lr, score=result.score
        )
        return self.done[-1]

    def _split(self, size: int) -> tuple[int, int]:
        return split(size, self._largest_batch, self.context.replicas)


def _is_hopeless(scores: dict[int, float], hopeless: float) -> bool:
    best, second, *_ = sorted([*scores.values(), math.inf])
    return second - best < best - hopeless


def _next_power(scores: dict[int, float]) -> int | None:
    """Return an untried neighbour of the best power, or `None` if it has none.

    >>> _next_power({0: 1.0}), _next_power({0: 1.0, -1: 2.0}), _next_power({0: math.inf})
    (-1, 1, -2)
    """
    best = min(scores, key=lambda power: (scores[power], power))
    if math.isinf(scores[best]):
        return best - 2 if len(scores) < 12 else None
    return next((power for power in (best - 1, best + 1) if power not in scores), None)


class _NoiseSampler(TrialObserver):
    """Sums |G|^2 and tr(Sigma) over a trial's pauses, per example whatever `count` counts."""

    def __init__(self, steps: int) -> None:
        self.pauses = {int(share * steps) for share in _PAUSES}
        self._steps, self._signal, self._noise = steps, 0.0, 0.0

    def on_pause(self, context: ProbeContext, losses: list[float], seconds: list[float]) -> None:
        if not math.isfinite(losses[-1]):
            return
        trainer, sums = context.trainer, NoiseSums()
        trained = self._steps * trainer.workload.accumulation
        batches, moments = (
            max(2, round(_NOISE_SHARE * trained / len(_PAUSES))),
            on_ranks(GradientMoments)(trainer),
        )
        with on_ranks(preserving_state)(trainer):
            for _ in range(batches):
                count, products = moments.add(trainer.next_batch())
                sums.add(count, *np.sum(products, axis=0)[0].tolist())
        self._signal += sums.signal
        self._noise += sums.noise * batches * context.batch_size / max(1, sums.examples)

    def measured(self) -> float | None:
        return self._noise / self._signal if self._signal > 0 and self._noise > 0 else None
