"""Training the recipe and the user's present settings on the same short stretch of examples."""

import math
import statistics
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trainprobe.engine.readback import each_loss
from trainprobe.engine.schedules import named_shape
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext, StartingPoint

_CHART = Chart(
    title="The recipe against your settings",
    caption="Each trains on the same number of examples, with its whole schedule compressed.",
    x=Axis(title="examples"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="curves", x="examples", y="loss", split="settings")],
)
_MOST_SCORE_BATCHES, _FEWEST_SCORE_BATCHES = 32, 4
_POINTS = 60


@dataclass(frozen=True)
class Settings:
    lr: float
    batch_size: int
    accumulation: int
    clip: float | None
    #: A named schedule in place of the workload's own.
    schedule: str | None = None


@dataclass(frozen=True)
class Showing:
    """The losses on batches that were not trained on. There are none after a blow-up."""

    losses: list[float]

    @property
    def loss(self) -> float:
        return statistics.fmean(self.losses) if self.losses else math.inf

    def beats(self, other: "Showing") -> bool:
        """By two standard errors of the paired differences."""
        if not self.losses or not other.losses:
            return bool(self.losses)
        gains = [theirs - ours for ours, theirs in zip(self.losses, other.losses, strict=True)]
        return statistics.fmean(gains) > 2 * statistics.stdev(gains) / math.sqrt(len(gains))


class Duel:
    def __init__(self, context: ProbeContext, examples: int) -> None:
        self.examples, self._context = examples, context
        context.out.chart("curves", _CHART)
        self._held_out = self._unseen_batches()

    def train(self, label: str, settings: Settings) -> Showing:
        context = self._context
        with StartingPoint(context.trainer) as start:
            start.rewind()
            with context.resized(settings.batch_size, settings.accumulation) as sized:
                sized.trainer.workload = replace(sized.trainer.workload, clip=settings.clip)
                steps = max(2, self.examples // (settings.batch_size * settings.accumulation))
                shape = sized.schedule.compressed(steps)
                if name := settings.schedule:
                    shape = [named_shape(name, step, steps) for step in range(steps)]
                rates = [settings.lr * share for share in shape]
                work = partial(self._train, label, rates)
                key = [label, rates, settings.clip, self.examples]
                return Showing(sized.cache.remember("a comparison", key, context.out, work))

    def _train(self, label: str, rates: list[float], out: Reporter) -> list[float]:
        trainer, recent = self._context.trainer, []
        for step, loss in enumerate(each_loss(trainer, rates), start=1):
            recent.append(loss)
            out.progress(step, len(rates), f"Training {label}")
            # Each point is a mean over as many examples, so that small batches look no noisier.
            is_due = step * _POINTS // len(rates) > (step - 1) * _POINTS // len(rates)
            if is_due or not math.isfinite(loss):
                seen = self.examples * step / len(rates)
                out.row("curves", settings=label, examples=seen, loss=sum(recent) / len(recent))
                if not math.isfinite(loss):
                    return []
                recent = []
        if trainer.workload.update and not (trainer.workload.loss or trainer.workload.step):
            losses = [float(trainer.step(0.0)) for _ in self._held_out]
        else:
            losses = [trainer.evaluate([batch]) for batch in self._held_out]
        return losses if all(map(math.isfinite, losses)) else []

    def _unseen_batches(self) -> list[Any]:
        """Those that follow the stretch. They are small and many, which gives a standard error."""
        context, trainer = self._context, self._context.trainer
        position, length = trainer.stream.position, self.examples // context.batch_size
        trainer.stream.seek(position + length + 1)
        count = min(_MOST_SCORE_BATCHES, max(_FEWEST_SCORE_BATCHES, length // 2))
        batches = [trainer.next_batch() for _ in range(count)]
        trainer.begin(position)
        return batches
