"""What is known of the real run before any trial."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import AdamW

from trainprobe.engine.optimizers import with_modes
from trainprobe.errors import WorkloadError
from trainprobe.measure.gains import rehearse_gains
from trainprobe.trials.context import ProbeContext

_SHAPE_POINTS = 200


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    own_lr: float
    steps: int
    step_examples: int
    #: Over the training data. A stream that has not ended counts as one.
    passes: float
    #: Trained weights for each example of the training data.
    weights_per_example: float
    #: The root mean square of a typical trained matrix.
    weight_size: float
    #: The schedule's share of its peak: on average, and at the end.
    mean_share: float
    last_share: float
    #: The share of a weight that one step decays away, for each unit of rate.
    weight_decay: float
    #: Whether the optimizer's steps ignore the gradient's scale, as Adam's do.
    is_adaptive: bool
    has_batch_norm: bool
    #: The optimizer's mean step at the rate 1 over its first 1, 2, 4 ... steps, as powers of two.
    gains: tuple[float, ...]

    @property
    def decays(self) -> bool:
        return self.last_share < 0.9

    def gain(self, steps: float) -> float:
        """Past the last that was rehearsed, it goes on as it ended."""
        if len(self.gains) < 2:
            return 0.0
        beyond = max(0, math.log2(steps) - len(self.gains) + 1)
        within = np.interp(math.log2(steps), range(len(self.gains)), self.gains)
        return float(within + beyond * (self.gains[-1] - self.gains[-2]))


def facts_of(context: ProbeContext) -> RunFacts:
    trainer, steps = context.trainer, context.schedule.steps
    try:
        shape = context.schedule.compressed(_SHAPE_POINTS)
    except WorkloadError:  # a range test follows no schedule, so it takes one that has no shape
        shape = [1.0]
    rows = (trainer.stream.length or 0) * context.batch_size or context.run_examples
    trained = [weight for weight in trainer.parameters if weight.requires_grad]
    sizes = rehearse_gains(trainer.optimizers, steps)
    means = (statistics.fmean(sizes[: 2**power]) for power in range(len(sizes).bit_length()))
    optimizers = [each for each in trainer.optimizers for _ in each.param_groups]
    groups = list(zip(optimizers, trainer.rates.groups, trainer.rates.ratios, strict=True))
    return RunFacts(
        own_lr=trainer.rates.own,
        steps=steps,
        step_examples=context.step_examples,
        passes=context.run_examples / rows,
        weights_per_example=sum(weight.numel() for weight in trained) / rows,
        weight_size=_typical_size(trained),
        mean_share=statistics.fmean(shape),
        # A schedule-free optimizer's averaging does the work of a decay.
        last_share=0.0
        if with_modes(optimizers)
        else statistics.fmean(shape[-_SHAPE_POINTS // 50 :]),
        weight_decay=max(ratio * _decay(each, group) for each, group, ratio in groups),
        is_adaptive=not _is_plain_descent(max(groups, key=lambda each: each[2])[1]),
        has_batch_norm=any(isinstance(each, _BatchNorm) for each in trainer.model.modules()),
        gains=tuple(round(math.log2(mean), 4) for mean in means),
    )


def _typical_size(weights: list[Tensor]) -> float:
    matrices = [weight for weight in weights if weight.dim() > 1] or weights
    sizes = (float(matrix.detach().norm()) / math.sqrt(matrix.numel() or 1) for matrix in matrices)
    return statistics.median([size for size in sizes if 0 < size < math.inf] or [1.0])


def _is_plain_descent(group: dict[str, Any]) -> bool:
    """An optimizer that divides by the gradient's scale needs an epsilon."""
    return "momentum" in group and "eps" not in group


def decays_by_steps(optimizer: object, group: dict[str, Any]) -> bool:
    """A penalty in the gradient is divided away with it, unless the optimizer is plain descent."""
    is_penalty = type(optimizer).__module__.startswith("torch.") and "ns_steps" not in group
    is_decoupled = group.get("decoupled_weight_decay") or isinstance(optimizer, AdamW)
    return bool(_is_plain_descent(group) or is_decoupled or not is_penalty)


def _decay(optimizer: object, group: dict[str, Any]) -> float:
    decay = float(group.get("weight_decay") or 0) * decays_by_steps(optimizer, group)
    return decay / (1 - min(float(group["momentum"]), 0.999)) if _is_plain_descent(group) else decay
