"""Short trainings from one starting point, which differ only in their rates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trainprobe.engine.lab import Lab, StartingPoint
from trainprobe.engine.reporter import Reporter


@dataclass(frozen=True)
class Trial:
    """`losses` has each step's, up to the first that is not finite. `score` is then infinite."""

    losses: list[float]
    score: float


def run_trial(
    lab: Lab, start: StartingPoint, rates: Sequence[float], label: str, score_batches: int = 0
) -> Trial:
    """Train a step at each rate, on the same batches as every other trial, or take it from the
    cache. The curve goes to the series `trials`, under `label`.

    The score is the loss on the next `score_batches` batches, which the trial has not seen; or,
    with none, the mean loss of its last quarter.
    """

    def train(out: Reporter) -> tuple[list[float], float]:
        trainer, losses = lab.trainer, []
        start.rewind()
        for step, rate in enumerate(rates, start=1):
            losses.append(float(trainer.step(rate)))
            out.row("trials", trial=label, step=step, loss=losses[-1])
            if not math.isfinite(losses[-1]):
                return losses, math.inf
        if score_batches:
            score = trainer.evaluate(trainer.feed.take(score_batches))
        else:
            tail = losses[-max(1, len(losses) // 4) :]
            score = sum(tail) / len(tail)
        return losses, score if math.isfinite(score) else math.inf

    settings = [list(rates), label, score_batches]
    return Trial(*lab.memo.remember("a trial", settings, lab.out, train))
