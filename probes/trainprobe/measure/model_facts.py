"""Facts about a model and its optimizer that are known before any training."""

import math
import statistics
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import AdamW

from trainprobe.engine.optimizers import local_optimizer, schedule_free
from trainprobe.engine.ranks import shard_of
from trainprobe.engine.trainer import Trainer
from trainprobe.measure.gains import measure_gains


class ModelFacts(NamedTuple):
    trained_weights: int
    weight_size: float
    weight_decay: float
    is_adaptive: bool
    is_schedule_free: bool
    has_batch_norm: bool
    gains: list[float]


def model_facts(trainer: Trainer, steps: int) -> ModelFacts:
    trained = [weight for weight in trainer.parameters if weight.requires_grad]
    optimizers = [each for each in trainer.optimizers for _ in each.param_groups]
    groups = list(zip(optimizers, trainer.rates.groups, trainer.rates.ratios, strict=True))
    return ModelFacts(
        trained_weights=sum(weight.numel() for weight in trained),
        weight_size=_typical_size(list(map(shard_of, trained))),
        weight_decay=max(ratio * _decay(each, group) for each, group, ratio in groups),
        is_adaptive=not _is_plain_descent(max(groups, key=lambda each: each[2])[1]),
        is_schedule_free=bool(schedule_free(optimizers)),
        has_batch_norm=any(isinstance(each, _BatchNorm) for each in trainer.model.modules()),
        gains=measure_gains(list(map(local_optimizer, trainer.optimizers)), steps),
    )


def _typical_size(weights: list[Tensor]) -> float:
    matrices = [weight for weight in weights if weight.dim() > 1] or weights
    sizes = (float(matrix.detach().norm()) / math.sqrt(matrix.numel() or 1) for matrix in matrices)
    return statistics.median([size for size in sizes if 0 < size < math.inf] or [1.0])


def _is_plain_descent(group: dict[str, Any]) -> bool:
    """Detect SGD with momentum: an optimizer that divides by the gradient's scale has an `eps`."""
    return "momentum" in group and "eps" not in group


def has_effective_weight_decay(optimizer: Any, group: dict[str, Any]) -> bool:
    """Return whether weight decay shrinks the weights in proportion to the learning rate.

    An L2 penalty is added to the gradient, so an adaptive optimizer normalises it away.
    """
    is_penalty = type(optimizer).__module__.startswith("torch.") and "ns_steps" not in group
    is_decoupled = group.get("decoupled_weight_decay") or isinstance(
        local_optimizer(optimizer), AdamW
    )
    return bool(_is_plain_descent(group) or is_decoupled or not is_penalty)


def _decay(optimizer: object, group: dict[str, Any]) -> float:
    decay = float(group.get("weight_decay") or 0) * has_effective_weight_decay(optimizer, group)
    return decay / (1 - min(float(group["momentum"]), 0.999)) if _is_plain_descent(group) else decay
