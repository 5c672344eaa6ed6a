"""What a trial is scored on."""

import math
from collections import deque
from typing import Any, Literal

from trainprobe.engine.data.loaders import length_of
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.trial import second_half

Basis = Literal["score", "validation loss", "held-out loss", "training loss"]
#: At most one part in this many of `train` is held out.
_PARTS = 5


class Evaluator:
    """The workload's `score`; or else the loss on about `examples` of `val`; or else on as many
    rows of `train`, which trials then leave out; or else a trial's last training losses.

    `score` reads all of `val`, so it is passed over where that has more than `most` examples.
    """

    def __init__(self, context: ProbeContext, examples: int, most: float = math.inf) -> None:
        self.basis: Basis = "training loss"
        #: The positions in `train` that trials must leave out.
        self.reserved = range(0)
        self._batches: list[Any] | None = None
        self._count = 0
        trainer, workload = context.trainer, context.trainer.workload
        if examples and (trainer.can.evaluation or workload.score):
            has_val = workload.val is not None
            batches = _first_of_val(context, examples) if has_val else self._hold(context, examples)
            count = sum(map(trainer.count, batches))
            length = on_ranks(length_of)(workload.val)
            whole = count * (length or len(batches)) // max(1, len(batches))
            most *= context.example_count
            if workload.score and has_val and length is None:
                whole = context.evaluation.read_by_score(most) or whole
            if workload.score and whole <= most:
                self.basis, self._count = "score", whole
                self._batches = None if has_val else batches
            elif batches and trainer.can.evaluation:
                self.basis = "validation loss" if has_val else "held-out loss"
                self._batches, self._count = batches, count
        #: Of scoring one trial, in examples trained.
        self.cost = self._count / context.example_count / 3

    def scores(self, context: ProbeContext, losses: list[float]) -> list[float]:
        """Of the model as it now is, whose training gave `losses`. Empty unless all are finite."""
        if self.basis == "training loss":
            scores = second_half(losses)
        elif self.basis == "score":
            scores = [context.evaluation.score(self._batches, self._count)]
        else:
            scores = context.evaluation.losses(self._batches or ())
        return scores if all(map(math.isfinite, scores)) else []

    def _hold(self, context: ProbeContext, examples: int) -> list[Any]:
        """The batches that come next, which the model has not met in this pass."""
        stream, first = context.trainer.stream, context.position
        count = max(1, round(examples / context.batch_size))
        if stream.length is None:  # a stream shows its length only by ending
            deque(stream.peek(_PARTS * count, first), maxlen=0)
        if length := stream.length:
            count = min(count, max(1, length // _PARTS), length - 1)
            first = min(first, first - first % length + length - count)
        self.reserved = range(first, first + count)
        return list(stream.peek(count, first))


def _first_of_val(context: ProbeContext, examples: int) -> list[Any]:
    trainer = context.trainer
    each = trainer.count(trainer.first_of_val(1)[0]) / context.example_count
    return trainer.first_of_val(max(1, round(examples / max(1, each))))
