"""What a finished trial is ranked by."""

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass, field
from typing import Any, Literal

from trainprobe.engine.data.batches import is_finite
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError
from trainprobe.probes.lr_search.round import tail

Basis = Literal["training loss", "validation loss", "held-out loss", "score"]

_MOST_BATCHES = 64
# Judging may cost this many times the trial's own steps. Past that, the training loss must do.
_DEAREST = 2


@dataclass(frozen=True)
class Judge:
    """`cost` is in optimizer steps. Training turns back at the batch `fence`, if there is one."""

    basis: Basis = "training loss"
    data: Iterable[Any] = field(default=(), repr=False)
    examples: int = 0
    cost: float = 0.0
    fence: int | None = None

    def marks(self, trainer: Trainer, losses: list[float]) -> list[float]:
        """Lower is better. There are none if any is not finite."""
        if self.basis == "training loss":
            marks = tail(losses)
        elif self.basis == "score":
            trainer.usage.evaluated_examples += self.examples
            marks = [self._score(trainer)]
        else:
            each = ((trainer.evaluate([batch]), batch) for batch in self.data)
            # A batch that holds NaN itself is no fault of the trial's.
            marks = [loss for loss, batch in each if math.isfinite(loss) or is_finite(batch)]
        return marks if all(map(math.isfinite, marks)) else []

    def _score(self, trainer: Trainer) -> float:
        assert trainer.workload.score is not None
        with trainer.evaluating():
            score = trainer.workload.score(trainer.model, self.data)
        try:
            return float(score)
        except (TypeError, ValueError, RuntimeError):
            raise WorkloadError(
                f"`score` returned a {type(score).__name__}. Return one number; lower is better."
            ) from None


def choose_judge(trainer: Trainer, steps: int, *, pretrained: bool) -> Judge:
    """The judge for trials of this length, with the trainer at their starting point.

    A step's loss comes before its update, so on a first pass through the data the training loss
    is a held-out loss that costs nothing. Other batches are needed only when the data repeats,
    or when a checkpoint may have been trained on it.
    """
    workload = trainer.workload
    position = trainer.stream.position
    step_examples = trainer.count(next(trainer.stream)) * workload.accumulation
    trainer.stream.seek(position)
    repeats = _repeats(trainer, steps * workload.accumulation)
    has_val = workload.val is not None
    # A workload with its own `update` has no loss to evaluate, unless it also names one.
    can_evaluate = not workload.update or workload.loss or workload.step
    if not workload.score and not (can_evaluate and (repeats or (pretrained and has_val))):
        return Judge()

    fence = None
    basis: Basis = "validation loss"
    if has_val:
        batches = trainer.first_of_val(_MOST_BATCHES)
    else:
        batches, fence = _hold_out(trainer, steps, repeats)
        basis = "held-out loss"
    sizes = [trainer.count(batch) for batch in batches]
    data: Iterable[Any] = batches
    if workload.score:
        basis, examples = "score", sum(sizes)
        if batches and (count := _length(workload.val)) and workload.val is not None:
            data, examples = workload.val, examples * count // len(batches)
    else:
        wanted = steps * step_examples / 2
        data = batches[: max(1, int(wanted / max([1, *sizes])))]
        examples = sum(sizes[: len(data)])
    cost = examples / 3 / max(1, step_examples)
    if cost > _DEAREST * steps or not (batches or workload.score):
        return Judge()
    return Judge(basis, data, examples, cost, fence)


def _repeats(trainer: Trainer, batches: int) -> bool:
    """Whether a trial would come round to data that the model has seen."""
    stream, position = trainer.stream, trainer.stream.position
    if stream.length is None:  # a stream shows its length only by ending
        for _ in range(batches + 1):
            next(stream)
        stream.seek(position)
    return stream.length is not None and position + batches > stream.length


def _hold_out(trainer: Trainer, steps: int, repeats: bool) -> tuple[list[Any], int | None]:
    """The end of the first pass, fenced off; or, if the trial ends sooner, what comes next."""
    stream, position = trainer.stream, trainer.stream.position
    accumulation = trainer.workload.accumulation
    if repeats:
        assert stream.length is not None
        count = min(_MOST_BATCHES, stream.length - accumulation, max(1, stream.length // 5))
        first = stream.length - max(0, count)
    else:
        first = position + steps * accumulation
        count = min(_MOST_BATCHES, max(1, steps // 2))
    stream.seek(first)
    batches = stream.take(max(0, count))
    stream.seek(position)
    return batches, first if repeats and batches else None


def _length(data: object) -> int | None:
    try:
        return len(data) if isinstance(data, Sized) else None
    except TypeError:  # a DataLoader over a stream
        return None
