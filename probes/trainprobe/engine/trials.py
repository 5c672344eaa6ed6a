"""Short trainings from one starting point, which differ only in their rates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainprobe.engine.lab import Lab, StartingPoint
from trainprobe.engine.reporter import Reporter
from trainprobe.engine.trainer import Trainer, Watcher


@dataclass(frozen=True)
class Trial:
    """`losses` has each step's, up to the first that is not finite. `score` is then infinite."""

    losses: list[float]
    score: float


def train_along(
    trainer: Trainer,
    rates: Sequence[float],
    out: Reporter,
    label: str,
    watcher: Watcher | None = None,
) -> Iterator[float]:
    """Each step's loss, up to the first that is not finite. They also go to the series `trials`."""
    for step, rate in enumerate(rates, start=1):
        loss = float(trainer.step(rate, watcher))
        out.row("trials", trial=label, step=step, loss=loss)
        yield loss
        if not math.isfinite(loss):
            return


def run_trial(
    lab: Lab, start: StartingPoint, rates: Sequence[float], label: str, score_batches: int = 0
) -> Trial:
    """Train a step at each rate, on the same batches as every other trial, or take it from the
    cache. The curve goes to the series `trials`, under `label`.

    The score is the loss on the next `score_batches` batches, which the trial has not seen; or,
    with none, the mean loss of its last quarter.
    """

    def train(out: Reporter) -> tuple[list[float], float]:
        trainer = lab.trainer
        start.rewind()
        losses = list(train_along(trainer, rates, out, label))
        if losses and not math.isfinite(losses[-1]):
            return losses, math.inf
        if score_batches:
            score = trainer.evaluate(trainer.feed.take(score_batches))
        else:
            tail = losses[-max(1, len(losses) // 4) :]
            score = sum(tail) / len(tail)
        return losses, score if math.isfinite(score) else math.inf

    settings = [list(rates), label, score_batches]
    return Trial(*lab.memo.remember("a trial", settings, lab.out, train))
