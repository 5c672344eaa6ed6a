"""Computing the loss and the score on held-out data, without affecting training."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch

from trainprobe.engine.data.batches import is_finite, map_batches, moved_to
from trainprobe.engine.data.loaders import generators_of
from trainprobe.engine.optimizers import evaluation_weights
from trainprobe.engine.randomness import derive, seed_all
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError

#: Some losses need gradients, and some are computed only in training mode.
Mode = Literal["plain", "with gradients", "training"]


class Evaluation:
    """Evaluates the trainer's model.

    The first evaluation tries each `Mode` in turn. Later ones use the mode that worked, and let any
    error propagate.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._mode: Mode | None = None
        self._scores_on_device: bool | None = None

    def losses(self, batches: Iterable[Any]) -> list[float]:
        """Return each batch's loss, weighted so that their mean is the mean over examples.

        A batch is skipped if it has no labels, or if NaNs in its data reach the loss. If any other
        loss is not finite, the result is that loss alone.
        """
        if self._mode:
            return self._losses(batches, self._mode)
        batches, errors = list(batches) if isinstance(batches, Iterator) else batches, []
        for mode in get_args(Mode):
            try:
                losses = self._losses(batches, mode)
            except (OSError, MemoryError, torch.cuda.OutOfMemoryError):  # no other mode would help
                raise
            except Exception as error:
                errors.append(error)
            else:
                self._mode = mode
                self._trainer.usage.evaluated_in_training_mode |= mode == "training"
                return losses
        raise errors[0]

    def mean_loss(self, batches: Iterable[Any]) -> float:
        losses = self.losses(batches)
        return sum(losses) / len(losses) if losses else math.nan

    def score(self, batches: list[Any] | None, examples: int) -> float:
        """Call the workload's `score` on these batches, or on `val`, and charge for `examples`."""
        self._trainer.charge_evaluation(examples)
        return self._score(self._trainer.full_val if batches is None else lambda: batches)

    def count_read_by_score(self, limit: float) -> int:
        """Count the examples that `score` reads from an unsized `val`, stopping past `limit`."""
        trainer, read = self._trainer, 0

        def counted(batches: Iterable[Any]) -> Iterator[Any]:
            nonlocal read
            for batch in batches:
                read += trainer.count(batch)
                yield batch
                if read > limit:
                    return

        def data() -> Iterable[Any]:
            nonlocal read
            read = 0
            return map_batches(trainer.full_val(), counted)

        self._score(data)
        trainer.charge_evaluation(read)
        return read

    def _score(self, data: Callable[[], Iterable[Any]]) -> float:
        if self._trainer.has_nan_weights():
            return math.nan
        try:
            score = self._call_score(data(), on_device=self._scores_on_device is not False)
        except (TypeError, RuntimeError) as error:
            # A `score` that moves the inputs itself may expect the targets to be on the host.
            if self._scores_on_device is not None or "device" not in str(error):
                raise
            score, self._scores_on_device = self._call_score(data(), on_device=False), False
        self._scores_on_device = self._scores_on_device is not False
        try:
            return float(score)
        except (TypeError, ValueError, RuntimeError):
            raise WorkloadError(
                f"`score` returned a {type(score).__name__}. Return one number; lower is better."
            ) from None

    def _call_score(self, data: Iterable[Any], *, on_device: bool) -> Any:
        trainer, score = self._trainer, self._trainer.workload.score
        assert score is not None
        for generator in generators_of(data):
            generator.manual_seed(derive(trainer.seed, "evaluation"))
        if on_device and trainer.device.type != "cpu":
            data = moved_to(data, trainer.device)
        with evaluating(trainer, self._mode or "plain"):
            return trainer.nan_if_diverged(lambda: score(trainer.model, data))

    def _losses(self, batches: Iterable[Any], mode: Mode) -> list[float]:
        trainer, losses, counts = self._trainer, [], []
        if trainer.has_nan_weights():
            return [math.nan]
        with evaluating(trainer, mode):
            for batch in batches:
                if math.isfinite(loss := trainer.read_loss(batch)):
                    losses.append(loss)
                    counts.append(trainer.count(batch))
                elif RANKS.every(is_finite(batch)) and not trainer.is_empty(batch):
                    return [loss]
        scale = len(counts) / max(1, sum(counts))
        return [loss * (count * scale) for loss, count in zip(losses, counts, strict=True)]


@contextmanager
def evaluating(trainer: Trainer, mode: Mode = "plain") -> Iterator[None]:
    """Enter evaluation mode, with the same random draws each time, and restore the state after."""
    with (
        trainer.snapshot(parameters=False),
        evaluation_weights(trainer.optimizers, trainer.place),
        torch.set_grad_enabled(mode != "plain"),
    ):
        seed_all(derive(trainer.seed, "evaluation"))
        if mode != "training":
            trainer.model.eval()
        yield
