"""The model's loss and score on held-out data, with no trace left on training."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args

import torch

from trainprobe.engine.data.batches import is_finite, moved_to, passed_through
from trainprobe.engine.data.loaders import generators_of
from trainprobe.engine.optimizers import evaluation_weights
from trainprobe.engine.randomness import derive, seed_all
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError

#: Some losses take gradients, and some exist only in training mode.
Mode = Literal["plain", "with gradients", "training"]


class Evaluation:
    """The first evaluation settles the plainest mode that works. Later errors are just errors."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._mode: Mode | None = None
        self._scores_on_device: bool | None = None

    def losses(self, batches: Iterable[Any]) -> list[float]:
        """Each batch's loss, weighted so that their mean is the mean over examples.

        A batch whose own NaNs reach the loss is left out, and so is one with no labels. Any other
        loss that is not finite is given alone.
        """
        if self._mode:
            return self._losses(batches, self._mode)
        batches, errors = list(batches) if isinstance(batches, Iterator) else batches, []
        for mode in get_args(Mode):
            try:
                losses = self._losses(batches, mode)
            except (OSError, MemoryError, torch.cuda.OutOfMemoryError):  # no mode is to blame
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
        """The workload's own `score` of these batches, or of `val`, charged as so many examples."""
        self._trainer.charge_evaluation(examples)
        return self._score(self._trainer.all_of_val if batches is None else lambda: batches)

    def read_by_score(self, most: float) -> int:
        """How much `score` reads of a `val` with no length, which is ended once past `most`."""
        trainer, read = self._trainer, 0

        def counted(batches: Iterable[Any]) -> Iterator[Any]:
            nonlocal read
            for batch in batches:
                read += trainer.count(batch)
                yield batch
                if read > most:
                    return

        def data() -> Iterable[Any]:
            nonlocal read
            read = 0
            return passed_through(trainer.all_of_val(), counted)

        self._score(data)
        trainer.charge_evaluation(read)
        return read

    def _score(self, data: Callable[[], Iterable[Any]]) -> float:
        if self._trainer.has_blown_up():
            return math.nan
        try:
            score = self._call_score(data(), on_device=self._scores_on_device is not False)
        except (TypeError, RuntimeError) as error:
            # A `score` that moves the inputs by itself may count on finding the targets at home.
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
            return trainer.nan_if_refused(lambda: score(trainer.model, data))

    def _losses(self, batches: Iterable[Any], mode: Mode) -> list[float]:
        trainer, losses, counts = self._trainer, [], []
        if trainer.has_blown_up():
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
    """Evaluation mode, with the same random draws each time."""
    with (
        trainer.snapshot(parameters=False),
        evaluation_weights(trainer.optimizers, trainer.place),
        torch.set_grad_enabled(mode != "plain"),
    ):
        seed_all(derive(trainer.seed, "evaluation"))
        if mode != "training":
            trainer.model.eval()
        yield
