"""Scoring a trial."""

import math
from collections import deque
from typing import Any, Literal

from trainprobe.engine.data.loaders import length_of
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.trial import second_half

Basis = Literal["score", "validation loss", "held-out loss", "training loss"]
#: At most 1 / _PARTS of `train` is held out.
_PARTS = 5


class Evaluator:
    """Scores trials on the first of these that the workload allows.

    1. The workload's `score`. It reads all of `val`, so `val` must have at most `limit` examples.
    2. The loss on about `examples` of `val`.
    3. The loss on as many rows of `train`, which trials then leave out.
    4. The trial's last training losses.
    """

    def __init__(self, context: ProbeContext, examples: int, limit: float = math.inf) -> None:
        self.basis: Basis = "training loss"
        #: The positions in `train` that trials must leave out.
        self.reserved = range(0)
        self._batches: list[Any] | None = None
        self._count = 0
        trainer, workload = context.trainer, context.trainer.workload
        if examples and (trainer.can.evaluation or workload.score):
            has_val = workload.val is not None
            take = _first_of_val if has_val else self._hold_out
            batches = take(context, examples)
            count = sum(map(trainer.count, batches))
            length = on_ranks(length_of)(workload.val)
            total = count * (length or len(batches)) // max(1, len(batches))
            limit *= context.example_count
            if workload.score and has_val and length is None:
                total = context.evaluation.count_read_by_score(limit) or total
            if workload.score and total <= limit:
                self.basis, self._count = "score", total
                self._batches = None if has_val else batches
            elif batches and trainer.can.evaluation:
                self.basis = "validation loss" if has_val else "held-out loss"
                self._batches, self._count = batches, count
        #: The cost of scoring one trial, in trained examples.
        self.cost = self._count / context.example_count / 3

    def scores(self, context: ProbeContext, losses: list[float]) -> list[float]:
        """Score the model in its current state. Return [] if any score is not finite.

        `losses` are the training losses that led to that state.
        """
        if self.basis == "training loss":
            scores = second_half(losses)
        elif self.basis == "score":
            scores = [context.evaluation.score(self._batches, self._count)]
        else:
            scores = context.evaluation.losses(self._batches or ())
        return scores if all(map(math.isfinite, scores)) else []

    def _hold_out(self, context: ProbeContext, examples: int) -> list[Any]:
        """Hold out and return the next batches, which the model has not seen in this pass."""
        stream, first = context.trainer.stream, context.position
        count = max(1, round(examples / context.batch_size))
        if stream.length is None:  # a stream's length is known only once it ends
            deque(stream.peek(_PARTS * count, first), maxlen=0)
        if length := stream.length:
            count = min(count, max(1, length // _PARTS), length - 1)
            first = min(first, first - first % length + length - count)
        self.reserved = range(first, first + count)
        return list(stream.peek(count, first))


def _first_of_val(context: ProbeContext, examples: int) -> list[Any]:
    trainer = context.trainer
    each = trainer.count(trainer.first_val_batches(1)[0]) / context.example_count
    return trainer.first_val_batches(max(1, round(examples / max(1, each))))
