"""Finding problems in the values of the training data, and in its order."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import RandomSampler

from trainprobe.engine.data.batches import is_finite, tensors_in
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import ProbeError
from trainprobe.measure.tracing import rms

_MIN_TARGETS = 64
_TARGET_KEYS = ("labels", "label", "targets", "target", "y")


class TargetOrder(NamedTuple):
    """How alike targets are when they lie half a batch apart. One optional field is set."""

    batches: int
    only_value: float | None = None
    rank_correlation: float | None = None
    #: For classes: how often they are equal, and how often they would be by chance.
    equal: tuple[float, float] | None = None


def first_non_finite(trainer: Trainer, position: int) -> tuple[int, int, list[int]] | None:
    """Locate NaN or infinity in the batch at `position`.

    Returns the number of the first tensor that has any, their count in it, and the first's index.
    """
    [batch] = trainer.stream.peek(1, position)
    for number, tensor in enumerate(tensors_in(batch)):
        if not is_finite(tensor):
            broken = (~tensor.isfinite()).nonzero()
            return number, len(broken), broken[0].tolist()
    return None


def has_floats(batch: Any) -> bool:
    return any(map(rms, tensors_in(batch)))


def order_of_targets(trainer: Trainer, count: int) -> TargetOrder | None:
    """Measure how sorted the targets are, or return `None` if they are shuffled or too few.

    It compares targets half a batch apart, so that a sampler of small same-class sets passes.
    """
    if isinstance(getattr(trainer.stream.source, "sampler", None), RandomSampler):
        return None
    batches = [_targets(batch) for batch in trainer.stream.peek(count)]
    targets = torch.cat([batch.reshape(len(batch), -1)[:, 0] for batch in batches])
    targets, lag = targets[targets.isfinite()], max(1, len(batches[0]) // 2)
    if len(targets) < _MIN_TARGETS or len(batches) < 2:
        return None
    if (targets == targets[0]).all():
        has_one_each = batches[0].numel() == len(batches[0])
        return TargetOrder(len(batches), only_value=float(targets[0])) if has_one_each else None
    if targets.is_floating_point():
        ranks = targets.unique(return_inverse=True)[1].double()
        pairs = torch.stack([ranks[:-lag], ranks[lag:]])
        return TargetOrder(len(batches), rank_correlation=float(torch.corrcoef(pairs)[0, 1]))
    chance = float((targets.unique(return_counts=True)[1] / len(targets)).square().sum())
    alike = float((targets[:-lag] == targets[lag:]).double().mean())
    return TargetOrder(len(batches), equal=(alike, chance))


def _targets(batch: Any) -> Tensor:
    if isinstance(batch, Mapping):
        found = next((batch[key] for key in _TARGET_KEYS if key in batch), None)
    else:
        found = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else None
    if not isinstance(found, Tensor) or not found.dim() or not found.numel():
        raise ProbeError("The batches hold no targets in second place or under `labels`.")
    targets = found.detach().cpu()
    is_one_hot = targets.dim() == 2 and targets.size(1) > 1 and bool((targets.sum(1) == 1).all())
    if is_one_hot:
        return targets.float().argmax(1)
    # Copy two columns only, so that large targets are not all held at once.
    return targets.reshape(len(targets), -1)[:, :2].clone()
