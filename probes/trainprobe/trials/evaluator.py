"""Scoring trainings whose batch sizes differ, all on the same examples."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from trainprobe.engine.data.batches import count_examples
from trainprobe.trials.context import ProbeContext


class Referee:
    """Goes by the workload's `score`, or else by the loss on about `examples` held-out ones."""

    def __init__(self, context: ProbeContext, examples: int) -> None:
        self._trainer = context.trainer
        self._batches = _held_out(context, examples)
        #: Of one score, in examples trained.
        self.cost = sum(map(count_examples, self._batches)) / 3

    def score(self, recent_losses: Sequence[float]) -> float:
        """Lower is better, and NaN is infinite. The training losses are the last resort."""
        trainer = self._trainer
        if trainer.workload.score is not None:
            with trainer.evaluating():
                data = self._batches if trainer.workload.val is None else trainer.workload.val
                score = float(trainer.workload.score(trainer.model, data))
        elif self._batches:
            score = trainer.evaluate(self._batches)
        else:
            score = statistics.fmean(recent_losses)
        return score if math.isfinite(score) else math.inf


def _held_out(context: ProbeContext, examples: int) -> list[Any]:
    """The batches that score every trial. None are needed if `score` reads `val`, and none are of
    use if the loss cannot be had without a training step."""
    trainer, workload = context.trainer, context.trainer.workload
    has_loss = workload.update is None or workload.loss is not None or workload.step is not None
    if not (has_loss if workload.score is None else workload.val is None):
        return []
    if workload.val is not None:
        each = count_examples(trainer.first_of_val(1)[0])
        return trainer.first_of_val(max(1, round(examples / each)))
    # The batches that a pass reaches last; or a stream's next ones, which the trials then skip.
    stream, position = trainer.stream, trainer.stream.position
    count = max(1, round(examples / context.batch_size))
    if stream.length:
        count = min(count, stream.length)
        stream.seek((position - count) % stream.length)
    batches = stream.take(count)
    trainer.begin(position if stream.length else stream.position)
    return batches
